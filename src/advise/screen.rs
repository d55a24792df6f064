//! The advice on a screen: the verdict, the evidence, and what to try.

use jiff::tz::TimeZone;
use whyidle_queries::advice::{Advice, Options};

use super::actions::{Action, tenants};
use super::words::{gib, name, span};
use crate::render::text::{amount, columns, count, percent, printable, wrapped};

const ROWS_SHOWN: usize = 12;
const ROUNDING_HOURS: f64 = 1e-7;
const ACTIONS_SHOWN_OF_A_KIND: usize = 2;

pub struct Screen<'a> {
    pub advice: &'a Advice,
    pub options: &'a Options,
    pub zone: &'a TimeZone,
    pub currency: Option<String>,
}

impl Screen<'_> {
    pub fn text(&self, actions: &[Action], flags: &str) -> String {
        let next = format!(
            "Next: whyidle sql {flags} 'FROM idle_episodes ORDER BY seconds DESC LIMIT 20'"
        );
        let sections = [
            self.heading(),
            self.idle_time(),
            self.cool_downs(),
            self.scale_to_zero(),
            self.empty_nodes(),
            self.off_peak(),
            self.unused_gpus(),
            self.packs(),
            self.slices(),
            self.warm_pools(),
            self.still_needed(),
            things_to_try(actions),
            vec![printable(&next).into()],
        ];
        let sections = sections.iter().filter(|lines| !lines.is_empty());
        sections.map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
    }

    fn idle_time(&self) -> Vec<String> {
        let totals = &self.advice.totals;
        let kinds = [
            (
                "waiting for demand",
                totals.waiting_gpu_hours,
                "freed only in lulls of all replicas that outlast the cool-down",
            ),
            ("free", totals.free_gpu_hours, "saves money only while the whole node can go"),
            (
                "other causes",
                totals.stalled_gpu_hours - totals.ownerless_gpu_hours,
                "scaling does not help; see whyidle report",
            ),
            ("owner unknown", totals.ownerless_gpu_hours, "imported; it may have been held"),
            ("warm pools", totals.warm_pool_gpu_hours, "intended"),
        ];
        let rows = kinds.iter().filter(|(_, hours, _)| *hours > ROUNDING_HOURS);
        let rows = rows.map(|&(kind, hours, note)| vec![kind.into(), amount(hours), note.into()]);
        let mut title = format!(
            "Idle: {} of {} GPU-hours",
            amount(totals.idle_gpu_hours),
            amount(totals.gpu_hours)
        );
        title.extend(totals.idle_cost.map(|cost| format!(", which cost {}", self.money(cost))));
        if totals.unpriced_hours > 0.0 {
            title += &format!("; {} GPU-hours unpriced", amount(totals.unpriced_hours));
        }
        table(&title, &["KIND", "GPU-HOURS"], &[1], rows)
    }

    fn cool_downs(&self) -> Vec<String> {
        let Advice { saving: chosen, cool_downs, .. } = self.advice;
        if cool_downs.iter().all(|saving| saving.gpu_hours_freed == 0.0) {
            return Vec::new();
        }
        let rows = cool_downs.iter().map(|saving| {
            vec![
                span(saving.cool_down_seconds),
                amount(saving.gpu_hours_freed),
                cost(saving.money_saved, saving.unpriced_hours),
                saving.cold_starts.to_string(),
                if saving.cool_down_seconds == chosen.cool_down_seconds { "<- below" } else { "" }
                    .into(),
            ]
        });
        let node_start = span(self.options.node_start.as_secs() as i64);
        let title =
            format!("By cool-down, net of cold starts and of {node_start} for each node's start");
        table(
            &title,
            &["COOL-DOWN", "GPU-HOURS FREED", "MONEY SAVED", "COLD STARTS"],
            &[1, 2, 3],
            rows,
        )
    }

    fn scale_to_zero(&self) -> Vec<String> {
        let findings = &self.advice.scale_to_zero;
        let rows = findings.iter().map(|finding| {
            vec![
                name(finding.namespace.as_deref(), &finding.workload),
                amount(finding.gpu_hours_freed),
                cost(finding.money_saved, finding.unpriced_hours)
                    + if finding.needs_others { "*" } else { "" },
                finding.cold_starts.to_string(),
                format!("{} ({})", span(finding.cold_start_seconds), finding.cold_start_source),
                finding.confidence.clone(),
            ]
        });
        let header =
            ["WORKLOAD", "GPU-HOURS FREED", "MONEY SAVED", "COLD STARTS", "EACH", "CONFIDENCE"];
        let mut lines = table("Scale to zero", &header, &[1, 2, 3], rows);
        if findings.iter().take(ROWS_SHOWN).any(|finding| finding.needs_others) {
            lines.push("  * only if the other workloads on its node scale to zero too".into());
        }
        lines
    }

    fn empty_nodes(&self) -> Vec<String> {
        let rows = self.advice.nodes.iter().filter(|node| node.gpu_hours_freed > 0.0).map(|node| {
            vec![
                node.host.clone(),
                node.gpus.to_string(),
                amount(node.gpu_hours_freed),
                cost(node.money_saved, node.unpriced_hours),
                node.node_starts.to_string(),
            ]
        });
        let header = ["HOST", "GPUS", "GPU-HOURS FREED", "MONEY SAVED", "NODE STARTS"];
        table("Empty nodes", &header, &[1, 2, 3, 4], rows)
    }

    fn off_peak(&self) -> Vec<String> {
        let rows = self.advice.off_peak.iter().map(|window| {
            vec![
                subject(
                    window.host.as_deref(),
                    window.namespace.as_deref(),
                    window.workload.as_deref(),
                ),
                window.days.clone(),
                if window.minutes == 1440 {
                    "all day".into()
                } else {
                    format!("{}-{}", window.from, window.to)
                },
                format!("{} of {}", window.quiet_days, count(window.observed_days, "day")),
            ]
        });
        let title = format!("Off-peak windows, in {}", self.zone.iana_name().unwrap_or("UTC"));
        table(&title, &["WHAT", "DAYS", "TIME", "QUIET ON"], &[], rows)
    }

    fn unused_gpus(&self) -> Vec<String> {
        let rows = self.advice.unused_gpus.iter().map(|finding| {
            let name = name(finding.namespace.as_deref(), &finding.workload);
            vec![name, finding.gpus_per_run.to_string(), amount(finding.gpu_hours)]
        });
        table(
            "Asked for and never used (not in the total)",
            &["WORKLOAD", "GPUS", "GPU-HOURS"],
            &[1, 2],
            rows,
        )
    }

    fn packs(&self) -> Vec<String> {
        let rows = self.advice.packs.iter().map(|packing| {
            let pack = &packing.pack;
            vec![
                tenants(packing),
                pack.gpus_freed.to_string(),
                format!("{} of {}", gib(pack.peak_memory_bytes), gib(pack.memory_total_bytes)),
                percent(pack.peak_busy),
                pack.sharing.clone(),
            ]
        });
        let header = ["WORKLOADS", "GPUS FREED", "PEAK MEMORY", "PEAK USE", "BY"];
        table("Could share one GPU (not in the total)", &header, &[1, 2, 3], rows)
    }

    fn slices(&self) -> Vec<String> {
        let rows = self.advice.slices.iter().map(|slice| {
            vec![
                name(slice.namespace.as_deref(), &slice.workload),
                slice.gpu_model.clone(),
                gib(slice.peak_memory_bytes),
                percent(slice.peak_busy),
                percent(slice.mean_busy),
                slice.profile.clone(),
            ]
        });
        let header = ["WORKLOAD", "MODEL", "PEAK MEMORY", "PEAK USE", "MEAN", "PROFILE"];
        table("Could run on a MIG slice (not in the total)", &header, &[2, 3, 4], rows)
    }

    fn warm_pools(&self) -> Vec<String> {
        let rows = self.advice.warm_pools.iter().map(|pool| {
            vec![
                subject(pool.host.as_deref(), pool.namespace.as_deref(), pool.workload.as_deref()),
                amount(pool.gpu_hours),
                amount(pool.idle_gpu_hours),
                cost(pool.cost, pool.unpriced_hours),
                pool.idle_cost.map(amount).unwrap_or_default(),
            ]
        });
        let header = ["WHAT", "GPU-HOURS", "IDLE", "COST", "IDLE COST"];
        table("Warm pools, as intended", &header, &[1, 2, 3, 4], rows)
    }

    fn still_needed(&self) -> Vec<String> {
        let totals = &self.advice.totals;
        let days = [
            (totals.weekdays_needed, "more weekday"),
            (totals.weekend_days_needed, "more weekend day"),
        ];
        let days: Vec<_> = days
            .iter()
            .filter(|(days, _)| *days > 0)
            .map(|&(days, noun)| count(days, noun))
            .collect();
        let mut lines = Vec::new();
        if !days.is_empty() {
            lines.push(format!(
                "To find off-peak windows at all hours, record {}.",
                days.join(" and ")
            ));
        }
        if totals.workloads_too_new_to_size > 0 {
            lines.push(format!(
                "Packing and slicing leave out {} observed for less than {} (see --min-observed).",
                count(totals.workloads_too_new_to_size, "workload"),
                span(self.options.min_observed.as_secs() as i64)
            ));
        }
        lines
    }
}

fn subject(host: Option<&str>, namespace: Option<&str>, workload: Option<&str>) -> String {
    let node = || format!("node {}", host.unwrap_or_default());
    workload.map_or_else(node, |workload| name(namespace, workload))
}

/// Time without a price is given as hours.
fn cost(money: Option<f64>, unpriced_hours: f64) -> String {
    let hours = (unpriced_hours > 0.0).then(|| format!("{} h unpriced", amount(unpriced_hours)));
    let parts: Vec<_> = money.map(amount).into_iter().chain(hours).collect();
    if parts.is_empty() { "none".into() } else { parts.join(" + ") }
}

/// Nothing, if there are no rows.
fn table(
    title: &str,
    header: &[&str],
    numeric: &[usize],
    rows: impl Iterator<Item = Vec<String>>,
) -> Vec<String> {
    let mut rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return Vec::new();
    }
    let hidden = rows.len().saturating_sub(ROWS_SHOWN);
    rows.truncate(ROWS_SHOWN);
    rows.insert(0, header.iter().map(|name| name.to_string()).collect());
    let mut lines = columns(&rows, numeric);
    lines.extend((hidden > 0).then(|| format!("and {hidden} more in --format json")));
    let lines = lines.iter().map(|line| format!("  {line}"));
    [printable(title).into()].into_iter().chain(lines).collect()
}

fn things_to_try(actions: &[Action]) -> Vec<String> {
    let kinds = actions.chunk_by(|a, b| a.kind == b.kind);
    let shown: Vec<_> = kinds.flat_map(|kind| kind.iter().take(ACTIONS_SHOWN_OF_A_KIND)).collect();
    let mut lines = Vec::from_iter((!shown.is_empty()).then(|| "What to try".to_owned()));
    for (number, action) in (1..).zip(&shown) {
        let mut text = wrapped(&action.text, "    ");
        text[0].replace_range(..4, &format!("{number:>2}. "));
        lines.extend(text);
        let settings = action.settings.iter().flat_map(|yaml| yaml.lines());
        lines.extend(settings.map(|line| format!("      {line}")));
    }
    let hidden = actions.len() - shown.len();
    lines.extend((hidden > 0).then(|| format!("    and {hidden} more in --format json")));
    lines
}
