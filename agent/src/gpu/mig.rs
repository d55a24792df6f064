//! The slices of a GPU in MIG mode, with their holders and utilization.
//!
//! They are listed anew at every poll: a reconfiguration reuses both handles and instance ids.

use std::collections::HashMap;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use whyidle_pipeline::tables::MigSlice;

use super::gpm::{self, Sample};
use super::messages::{Holder, Interval, Method, NO_GPM, NO_GPM_READING, Reading};
use super::raw::{self, SUCCESS};
use crate::clock::{self, MILLISECOND_NS};

const SHORTEST_GPM_NS: u64 = 110 * MILLISECOND_NS;
const MAX_SLOTS: u32 = 64;

/// Calls a function that writes one id, if the library has it.
macro_rules! id {
    ($nvml:expr, $device:expr, $symbol:ident) => {
        $nvml.lib().$symbol.as_ref().ok().and_then(|call| {
            let mut id = u32::MAX;
            // SAFETY: the handle is live, and the call writes one number.
            let code = unsafe { call($device.handle(), &mut id) };
            i32::try_from(id).ok().filter(|_| code == SUCCESS)
        })
    };
}

struct Listed<'nvml> {
    device: Device<'nvml>,
    row: MigSlice,
    /// Compute slices of its GPU instance, and of itself.
    size: Option<(u32, u32)>,
}

pub struct Slices<'nvml> {
    nvml: &'nvml Nvml,
    /// By the slice's UUID: when it was last read, and its counters then.
    last: HashMap<Option<String>, (u64, Option<Sample<'nvml>>)>,
}

impl<'nvml> Slices<'nvml> {
    pub fn new(nvml: &'nvml Nvml) -> Self {
        Self { nvml, last: HashMap::new() }
    }

    /// `None` if the slices cannot be listed. Else it also replaces the card's `holders`.
    pub fn poll(
        &mut self,
        card: &Device<'nvml>,
        holders: &mut Option<Vec<Holder>>,
    ) -> Option<Vec<(MigSlice, Option<Interval>)>> {
        let slices = self.list(card)?;
        *holders = self.holders(&slices, holders.take());
        let has_gpm = gpm::is_supported(self.nvml, card);
        let is_sized = slices.iter().all(|slice| slice.size.is_some());
        let carved: f64 = slices.iter().map(|slice| slice.row.fraction).sum();
        let rest = MigSlice { fraction: (1.0 - carved).max(0.0), ..MigSlice::default() };
        let rows: Vec<_> = slices.into_iter().map(|slice| slice.row).chain([rest]).collect();
        self.last.retain(|uuid, _| rows.iter().any(|row| row.mig_uuid == *uuid));
        let with_interval = |row: MigSlice| {
            let interval = self.measure(card, &row, has_gpm, is_sized);
            (row, interval)
        };
        Some(rows.into_iter().map(with_interval).collect())
    }

    fn list(&self, card: &Device<'nvml>) -> Option<Vec<Listed<'nvml>>> {
        // There are as many slots as compute slices.
        let slots = card.mig_device_count().ok().filter(|slots| (1..=MAX_SLOTS).contains(slots))?;
        let mut slices = Vec::new();
        for slot in 0..slots {
            match card.mig_device_by_index(slot) {
                Ok(device) => slices.push(self.describe(device)?),
                Err(NvmlError::NotFound) => {}
                Err(_) => return None,
            }
        }
        let sizes: Vec<_> = slices
            .iter()
            .map(|slice| (slice.row.gpu_instance_id, slice.size.unwrap_or((1, 1))))
            .collect();
        for (slice, (instance, (whole, own))) in slices.iter_mut().zip(&sizes) {
            // Compute instances divide their GPU instance, which nobody else can have.
            let siblings = sizes.iter().filter(|(other, _)| other.is_some() && other == instance);
            let divided = siblings.map(|(_, (_, own))| f64::from(*own)).sum::<f64>();
            let part = f64::from(*own) / divided.max(f64::from(*own));
            slice.row.fraction = (f64::from(*whole) * part / f64::from(slots)).min(1.0);
        }
        Some(slices)
    }

    fn describe(&self, device: Device<'nvml>) -> Option<Listed<'nvml>> {
        let attributes = device.attributes().ok();
        let memory_bytes =
            attributes.as_ref().and_then(|it| it.memory_size_mb.checked_mul(1 << 20));
        let row = MigSlice {
            mig_uuid: Some(device.uuid().ok()?),
            mig_model: device.name().ok(),
            gpu_instance_id: id!(self.nvml, device, nvmlDeviceGetGpuInstanceId),
            compute_instance_id: id!(self.nvml, device, nvmlDeviceGetComputeInstanceId),
            memory_total_bytes: memory_bytes.and_then(|bytes| bytes.try_into().ok()),
            ..MigSlice::default()
        };
        let size = attributes
            .map(|it| (it.gpu_instance_slice_count, it.compute_instance_slice_count.max(1)))
            .filter(|(whole, _)| *whole > 0)
            .or_else(|| size_in_name(row.mig_model.as_deref()?));
        Some(Listed { device, row, size })
    }

    /// Each slice's own list needs no privilege. The card's stands in, by its instance ids.
    fn holders(&self, slices: &[Listed], of_card: Option<Vec<Holder>>) -> Option<Vec<Holder>> {
        let (mut all, has_card_list) = (Vec::new(), of_card.is_some());
        let mut of_card = of_card.unwrap_or_default();
        for Listed { device, row, .. } in slices {
            let is_in_slice = |holder: &mut Holder| {
                holder.instance.is_some_and(|(gpu_instance, compute_instance)| {
                    row.gpu_instance_id == Some(gpu_instance)
                        && row.compute_instance_id.is_none_or(|id| id == compute_instance)
                })
            };
            let placed: Vec<_> = of_card.extract_if(.., is_in_slice).collect();
            let listed = match raw::holders(self.nvml, device) {
                Some(own) if !own.is_empty() || placed.is_empty() => own,
                _ if has_card_list => placed,
                _ => return None,
            };
            all.extend(
                listed.into_iter().map(|it| Holder { mig_uuid: row.mig_uuid.clone(), ..it }),
            );
        }
        // A holder that fits no slice could be on any, so no slice is known to be free.
        let is_placed = |stray: &Holder| all.iter().any(|holder| holder.pid == stray.pid);
        of_card.iter().all(is_placed).then_some(all)
    }

    /// The utilization since the last poll. The first poll has none.
    fn measure(
        &mut self,
        card: &Device,
        row: &MigSlice,
        has_gpm: bool,
        is_sized: bool,
    ) -> Option<Interval> {
        let since_ns = self.last.get(&row.mig_uuid).map(|(at_ns, _)| *at_ns);
        if since_ns.is_some_and(|since_ns| clock::now_ns() < since_ns + SHORTEST_GPM_NS) {
            return None;
        }
        let instance = row.gpu_instance_id.filter(|_| has_gpm);
        let sample = instance.and_then(|instance| Sample::take(self.nvml, card, instance));
        let end_ns = clock::now_ns();
        let last = self.last.remove(&row.mig_uuid);
        let earlier = last.as_ref().and_then(|(_, sample)| sample.as_ref());
        let busy_percent = match &row.mig_uuid {
            None if is_sized => Ok(0),
            None => Err("NVML does not give the sizes of MIG slices"),
            Some(_) if !has_gpm => Err(NO_GPM),
            Some(_) => (sample.as_ref().zip(earlier))
                .and_then(|(sample, earlier)| sample.busy_percent_since(earlier))
                .ok_or(NO_GPM_READING),
        };
        self.last.insert(row.mig_uuid.clone(), (end_ns, sample));
        let reading = busy_percent
            .map(|busy_percent| Reading { busy_percent, memory_busy_percent: None })
            .map_err(String::from);
        Some(Interval { start_ns: since_ns?, end_ns, reading, method: Method::Point })
    }
}

/// A name ends in a profile, such as `3g.40gb` or `1c.3g.40gb`.
fn size_in_name(name: &str) -> Option<(u32, u32)> {
    let profile = name.rsplit(' ').next()?;
    let count = |unit| {
        let mut counts =
            profile.split('.').filter_map(|part| part.strip_suffix(unit)?.parse().ok());
        counts.find(|count| *count > 0)
    };
    let whole = count('g')?;
    Some((whole, count('c').unwrap_or(whole)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_gives_the_size_where_attributes_do_not() {
        assert_eq!(size_in_name("NVIDIA A100-SXM4-80GB MIG 3g.40gb"), Some((3, 3)));
        assert_eq!(size_in_name("NVIDIA H100 80GB HBM3 MIG 1c.4g.40gb"), Some((4, 1)));
        assert_eq!(size_in_name("NVIDIA A30 MIG 1g.6gb+me"), Some((1, 1)));
        assert_eq!(size_in_name("NVIDIA A100-SXM4-80GB"), None);
    }
}
