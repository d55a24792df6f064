//! The screen's first lines: what would have been saved, and on what evidence.

use whyidle_pipeline::Timestamp;
use whyidle_queries::advice::Advice;

use super::screen::Screen;
use super::words::span;
use crate::render::text::{amount, count, wrapped};

impl Screen<'_> {
    pub(super) fn money(&self, value: f64) -> String {
        self.currency.as_ref().map_or(amount(value), |code| format!("{} {code}", amount(value)))
    }

    fn verdict(&self) -> String {
        let Advice { saving, totals, scale_to_zero, .. } = self.advice;
        let cool_down = span(saving.cool_down_seconds);
        if saving.gpu_hours_freed == 0.0 && totals.ownerless_gpu_hours > totals.idle_gpu_hours / 2.0
        {
            return "Cannot tell what scaling down would save: the import does not say who held the \
                    idle GPUs. `whyidle-agent` does, and so do the pod labels of dcgm-exporter."
                .into();
        }
        if saving.gpu_hours_freed == 0.0 {
            let why = match totals.longest_lull_seconds.zip(totals.longest_lull_cold_start_seconds)
            {
                Some((lull, cold_start)) if lull > saving.cool_down_seconds => format!(
                    "the longest wait for demand was {}, and cold starts of {} leave too little to gain (see --cold-start)",
                    span(lull),
                    span(cold_start)
                ),
                _ => "no idle time was long enough and safe to give up".into(),
            };
            return format!(
                "Nothing to save by scaling down: at a cool-down of {cool_down}, {why}."
            );
        }
        let money = match saving.money_saved.zip(totals.cost) {
            _ if saving.node_gpu_hours == 0.0 => "saved no money".into(),
            Some((saved, cost)) => format!("saved {} of {}", amount(saved), self.money(cost)),
            None => "saved an unknown sum".into(),
        };
        let mut verdict = format!(
            "Scaling down after {cool_down} would have freed {} GPU-hours and {money}, with {}.",
            amount(saving.gpu_hours_freed),
            count(saving.cold_starts, "cold start"),
        );
        if saving.node_gpu_hours == 0.0 {
            verdict += &if scale_to_zero.iter().any(|finding| finding.empties_a_node) {
                let node_start = span(self.options.node_start.as_secs() as i64);
                format!(
                    " No node was empty long enough to pay for a start of {node_start} (see --node-start)."
                )
            } else {
                " No whole node could go.".into()
            };
        }
        if saving.unpriced_hours > 0.0 {
            let hours = amount(saving.unpriced_hours);
            verdict +=
                &format!(" {hours} GPU-hours of nodes that could go have no price (see --prices).");
        }
        if saving.low_confidence_gpu_hours > 0.0 {
            let money = saving.low_confidence_money.filter(|money| *money > 0.0);
            verdict += &format!(
                " Of that, {} GPU-hours{} are of low confidence, and may be waits that scaling cannot remove.",
                amount(saving.low_confidence_gpu_hours),
                money.map(|money| format!(" and {}", self.money(money))).unwrap_or_default(),
            );
        }
        verdict
    }

    pub(super) fn heading(&self) -> Vec<String> {
        let totals = &self.advice.totals;
        let [start, end] = [totals.start_us, totals.end_us]
            .map(|us| Timestamp(us).to_jiff().to_zoned_datetime(self.zone.clone()));
        let mut lines = wrapped(&self.verdict(), "");
        let Advice { packs, slices, unused_gpus, .. } = self.advice;
        if !(packs.is_empty() && slices.is_empty() && unused_gpus.is_empty()) {
            lines.push("Some workloads would also fit on fewer GPUs; see below.".into());
        }
        lines.push(format!(
            "{} on {}, {} to {}",
            count(totals.gpus, "GPU"),
            count(totals.hosts, "host"),
            start.strftime("%F %R"),
            end.strftime("%F %R %Z")
        ));
        if totals.simulated {
            lines.push(
                "SIMULATED: these figures come from a simulated GPU, not from hardware.".into(),
            );
        }
        lines
    }
}
