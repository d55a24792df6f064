//! The rest of what is known of a GPU: what it is, its memory, power and clocks, and its Xids.

use std::ops::Range;

use anyhow::Result;
use whyidle_pipeline::Timestamp;
use whyidle_pipeline::tables::{Event, Gpu, GpuState};

use super::card::{Card, SCRAPES_AT_ONCE, around};
use super::fields::Field;
use super::track::Track;
use crate::import::store::Recording;

pub fn write(card: &Card, scrapes: &[Range<i64>], recording: &mut Recording) -> Result<()> {
    let mut memory_total_bytes = None;
    for scrapes in scrapes.chunks(SCRAPES_AT_ONCE) {
        memory_total_bytes = memory_total_bytes.max(write_states(card, scrapes, recording)?);
    }
    write_xids(card, scrapes, recording)?;
    let text = |name| card.label(name).map(String::from);
    let minor = card.label("device").and_then(|name| name.strip_prefix("nvidia")?.parse().ok());
    recording.gpu(Gpu {
        gpu_uuid: card.uuid.clone(),
        gpu_model: text("modelName"),
        gpu_index: card.label("gpu").and_then(|index| index.parse().ok()),
        minor_number: minor,
        pci_bus_id: text("pci_bus_id"),
        driver_version: text("DCGM_FI_DRIVER_VERSION"),
        memory_total_bytes,
        mig_enabled: Some(!card.instances().is_empty()),
        ..Gpu::default()
    });
    Ok(())
}

/// Of a field that each MIG instance repeats.
fn of_any_device(card: &Card, field: Field, times: &Range<i64>) -> Result<Track> {
    let gauges = card.gauges.iter().filter(|gauge| gauge.field == field);
    Track::read(field, gauges.map(|gauge| gauge.series), times)
}

/// Returns the size of the card's memory, if these scrapes show it.
fn write_states(
    card: &Card,
    scrapes: &[Range<i64>],
    recording: &mut Recording,
) -> Result<Option<i64>> {
    let times = around(scrapes);
    let (whole, any) =
        (|field| card.track(field, None, &times), |field| of_any_device(card, field, &times));
    let (used, free) = (whole(Field::MemoryUsed)?, whole(Field::MemoryFree)?);
    let reserved = whole(Field::MemoryReserved)?;
    let slices = card.instances().into_iter();
    let slices = slices.map(|instance| card.track(Field::MemoryUsed, Some(instance), &times));
    let slices = slices.collect::<Result<Vec<_>>>()?;
    let (power, energy) = (any(Field::Power)?, any(Field::Energy)?);
    let (sm_clock, memory_clock) = (any(Field::SmClock)?, any(Field::MemoryClock)?);
    let (temperature, reasons) = (any(Field::Temperature)?, any(Field::ClockReasons)?);

    let mut total_bytes = None;
    for us in scrapes.iter().map(|scrape| scrape.start) {
        let small = |track: &Track| track.at(us).map(|value| value as i32);
        let in_slices = || slices.iter().filter_map(|slice| slice.at(us)).reduce(|a, b| a + b);
        let state = GpuState {
            memory_used_bytes: used.at(us).or_else(in_slices),
            memory_reserved_bytes: reserved.at(us),
            power_mw: small(&power),
            energy_mj: energy.at(us),
            temperature_c: small(&temperature),
            sm_clock_mhz: small(&sm_clock),
            memory_clock_mhz: small(&memory_clock),
            clock_event_reasons: reasons.at(us),
            ..GpuState::default()
        };
        let sum = || Some(used.at(us)? + free.at(us)? + reserved.at(us).unwrap_or(0));
        total_bytes = total_bytes.or_else(sum);
        if state != GpuState::default() {
            recording.add(GpuState { ts: Timestamp(us), gpu_uuid: card.uuid.clone(), ..state })?;
        }
    }
    Ok(total_bytes)
}

/// The gauge holds the number of the last Xid, also long after recovery, so only a change is news.
/// Some exporters leave it out until there is one.
fn write_xids(card: &Card, scrapes: &[Range<i64>], recording: &mut Recording) -> Result<()> {
    let Some(first) = scrapes.first() else { return Ok(()) };
    let name = card.label("gpu").map_or(card.uuid.clone(), |index| format!("GPU {index}"));
    let (mut before, mut from_us) = (0, i64::MIN);
    for until_us in scrapes.chunks(SCRAPES_AT_ONCE).map(|scrapes| scrapes[scrapes.len() - 1].end) {
        for (us, xid) in of_any_device(card, Field::Xid, &(from_us..until_us))?.values() {
            if xid != 0 && xid != before && us >= first.end {
                recording.add(Event {
                    ts: Timestamp(us),
                    kind: "xid".into(),
                    gpu_uuid: Some(card.uuid.clone()),
                    detail: format!("{name} reported Xid {xid}"),
                    count: 1,
                    xid: Some(xid),
                    ..Event::default()
                })?;
            }
            before = xid;
        }
        from_us = until_us;
    }
    Ok(())
}
