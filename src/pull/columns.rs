//! What each text column holds. One that is not listed here stops a redaction.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::DataType;

use super::manifest::{BILL, Manifest, PRICES, TEAMS};
use super::pseudonyms::{Kind, Pseudonyms};

fn kind_of(table: &str, column: &str) -> Option<Kind> {
    Some(match (table, column) {
        (_, "recording_id") => Kind::Recording,
        (_, "run") | ("servers", "caller") => Kind::Run,
        (_, "gpu_uuid" | "mig_uuid") => Kind::Device,
        ("recordings", "cluster_name") => Kind::Cluster,
        ("recordings", "host_name") => Kind::Host,
        ("recordings", "instance_id") | (BILL, "ResourceId") => Kind::Instance,
        ("recordings", "kernel_version") => Kind::Version,
        ("labels", "key") => Kind::LabelKey,
        ("mounts", "kind") => Kind::FileSystem,

        ("recordings", "boot_id")
        | ("runs", "workload" | "user_name")
        | ("labels", "value")
        | ("processes" | "threads" | "marks", "name")
        | ("server_samples" | "server_latencies", "model")
        | (TEAMS, "team")
        | (BILL, "SkuId") => Kind::Name,

        ("thread_sums" | "thread_spans" | "socket_spans" | "cpu_samples", "resource")
        | ("servers", "peer")
        | ("processes", "cgroup")
        | ("process_reads", "mapped_mount")
        | ("mounts", "mount") => Kind::Resource,

        ("recordings", "degraded")
        | ("gpu_samples" | "mig_samples" | "server_samples", "missing")
        | ("gaps", "reason")
        | ("events", "detail")
        | (BILL, "ChargeDescription") => Kind::Sentence,

        // What the hardware is, which prices go by.
        ("recordings", "instance_type" | "capacity_type" | "region")
        | ("gpus", "gpu_model" | "pci_bus_id" | "driver_version")
        | ("mig_slices", "mig_model")
        | (PRICES, "gpu_model" | "instance_type" | "capacity_type" | "region")
        // whyidle's own words.
        | ("recordings", "kind" | "source" | "agent_version")
        | ("runs" | "gpu_holders" | "socket_spans" | "events" | "servers", "kind")
        | ("gpu_samples" | "mig_samples", "method")
        | ("allocations" | "servers" | "marks", "source")
        | ("allocations", "sharing")
        | ("thread_sums" | "thread_spans", "ended_by")
        | ("thread_sums" | "thread_spans" | "cpu_samples", "state" | "detail" | "cuda_call")
        | ("server_latencies", "metric")
        | (PRICES, "per" | "currency")
        | (BILL, "BillingCurrency" | "ChargeCategory" | "ServiceCategory" | "ResourceType" | "ConsumedUnit")
        // Patterns, which the SQL has put in terms of the pseudonyms.
        | (PRICES, "instance_id" | "host" | "cluster")
        | (TEAMS, "workload" | "user" | "account" | "namespace" | "host" | "cluster" | "label") => Kind::Kept,
        _ => return None,
    })
}

pub fn redact(table: &str, batch: &RecordBatch, names: &mut Pseudonyms) -> Result<RecordBatch> {
    let (schema, mut columns) = (batch.schema(), Vec::<ArrayRef>::new());
    for (field, column) in schema.fields().iter().zip(batch.columns()) {
        let unknown = || format!("it is not known how to redact {table}.{}", field.name());
        let Some(texts) = column.as_string_opt::<i32>() else {
            let holds = column.data_type();
            ensure!(holds.is_primitive() || *holds == DataType::Boolean, unknown());
            columns.push(column.clone());
            continue;
        };
        let kind = kind_of(table, field.name()).with_context(unknown)?;
        // A report shows an event's sentence alone.
        let events = batch.column_by_name("kind").filter(|_| table == "events");
        let events = events.filter(|_| kind == Kind::Sentence).map(|it| it.as_string::<i32>());
        let redacted = texts.iter().enumerate().map(|(row, text)| {
            let pseudonym = names.of(kind, text?);
            let event = events.filter(|_| Some(pseudonym) != text).map(|kinds| kinds.value(row));
            Some(event.map_or_else(|| pseudonym.into(), |kind| format!("{kind} ({pseudonym})")))
        });
        columns.push(Arc::new(redacted.collect::<StringArray>()));
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}

pub fn redact_manifest(manifest: &mut Manifest, names: &mut Pseudonyms) {
    // With no `..`, so that a new key does not compile until it is classified.
    let Manifest {
        source,
        redacted,
        cluster,
        host,
        run,
        team_labels,
        treat,
        unreadable,
        whyidle_pull: _,
        whyidle_version: _,
        pulled_at: _,
        at: _,
        since: _,
        until: _,
        basis: _,
        bill_cost: _,
        files: _,
        sha256: _,
        is_edited: _,
    } = manifest;
    (*source, *redacted) = (None, true);
    let mut replace = |kind, texts: &mut [String]| {
        texts.iter_mut().for_each(|text| *text = names.of(kind, text).to_owned());
    };
    replace(Kind::Cluster, cluster.as_mut_slice());
    replace(Kind::Host, host.as_mut_slice());
    replace(Kind::Run, run.as_mut_slice());
    replace(Kind::LabelKey, team_labels);
    replace(Kind::Sentence, unreadable);
    treat.iter_mut().for_each(|entry| *entry = names.treatment(entry));
}

#[cfg(test)]
mod tests {
    use whyidle_pipeline::tables;

    use super::*;

    #[test]
    fn every_text_column_is_classified() {
        for table in tables::ALL {
            for column in table.columns.iter().filter(|column| column.sql_type == "VARCHAR") {
                let (table, column) = (table.name, column.name);
                assert!(
                    kind_of(table, column).is_some(),
                    "say in `kind_of` what {table}.{column} holds"
                );
            }
        }
    }

    #[test]
    fn a_column_that_is_not_classified_stops_the_redaction() {
        let column: ArrayRef = Arc::new(StringArray::from(vec!["python train.py --token x"]));
        let batch = RecordBatch::try_from_iter([("command_line", column)]).unwrap();
        let refusal = redact("processes", &batch, &mut Pseudonyms::new(Vec::new()).unwrap());
        assert!(refusal.unwrap_err().to_string().contains("processes.command_line"));
    }
}
