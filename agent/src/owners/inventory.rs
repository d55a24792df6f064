//! Finds the card or MIG slice that a scheduler means.

use std::fmt;

use whyidle_pipeline::tables::{Gpu, MigSlice};

use super::device::DeviceId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Device {
    Id(DeviceId),
    /// The Nth that Slurm lists. A card in MIG mode counts once for each slice.
    Listed {
        position: u32,
        order: Order,
    },
    /// The Nth slice of the card with an index, as in `--gpus device=0:1`.
    Slice {
        index: u32,
        position: u32,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Order {
    /// NVML's, which is that of the PCI bus.
    #[default]
    Index,
    /// That of `/dev/nvidiaN`.
    Minor,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub gpu_uuid: String,
    pub mig_uuid: Option<String>,
}

#[derive(Default)]
pub struct Inventory {
    pub cards: Vec<(Gpu, Vec<MigSlice>)>,
    /// NVML is answering, so what is not here does not exist.
    pub is_current: bool,
}

impl Inventory {
    /// Empty if nothing matches. A GPU instance can have several slices.
    pub fn resolve(&self, device: &Device) -> Vec<Target> {
        match device {
            Device::Id(DeviceId::Mig(uuid)) => {
                let is_it = |slice: &MigSlice| {
                    slice.mig_uuid.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(uuid))
                };
                self.cards.iter().flat_map(|card| slices(card, is_it)).collect()
            }
            Device::Id(DeviceId::Instance { card, gpu_instance, compute_instance }) => {
                let is_it = |slice: &MigSlice| {
                    is(slice.gpu_instance_id, *gpu_instance)
                        && compute_instance.is_none_or(|id| is(slice.compute_instance_id, id))
                };
                self.card(card).map(|card| slices(card, is_it)).unwrap_or_default()
            }
            Device::Id(card) => self.card(card).map(|(gpu, _)| whole(gpu)).into_iter().collect(),
            Device::Slice { index, position } => {
                let all = self.card(&DeviceId::Index(*index)).map(|card| slices(card, |_| true));
                all.into_iter().flatten().nth(*position as usize).into_iter().collect()
            }
            Device::Listed { position, order } => {
                self.listed(*position as usize, *order).into_iter().collect()
            }
        }
    }

    fn card(&self, id: &DeviceId) -> Option<&(Gpu, Vec<MigSlice>)> {
        self.cards.iter().find(|(gpu, _)| match id {
            DeviceId::Gpu(uuid) => gpu.gpu_uuid.eq_ignore_ascii_case(uuid),
            DeviceId::Minor(minor) => is(gpu.minor_number, *minor),
            DeviceId::Index(index) => is(gpu.gpu_index, *index),
            DeviceId::Mig(_) | DeviceId::Instance { .. } => false,
        })
    }

    fn listed(&self, mut position: usize, order: Order) -> Option<Target> {
        let highest = |(gpu, _): &(Gpu, _)| gpu.gpu_index.max(gpu.minor_number);
        for number in 0..=self.cards.iter().filter_map(highest).max()? as u32 {
            let card = self.card(&match order {
                Order::Index => DeviceId::Index(number),
                Order::Minor => DeviceId::Minor(number),
            });
            // A card that cannot be read keeps its place.
            let count = card.map_or(1, |(_, slices)| slices.len().max(1));
            if position < count {
                // Slurm's order of a card's slices is not known.
                return card.filter(|(_, slices)| slices.is_empty()).map(|(gpu, _)| whole(gpu));
            }
            position -= count;
        }
        None
    }
}

fn is(own: Option<i32>, number: u32) -> bool {
    own.is_some_and(|own| i64::from(own) == i64::from(number))
}

fn whole(gpu: &Gpu) -> Target {
    Target { gpu_uuid: gpu.gpu_uuid.clone(), mig_uuid: None }
}

fn slices((gpu, all): &(Gpu, Vec<MigSlice>), is_wanted: impl Fn(&MigSlice) -> bool) -> Vec<Target> {
    let wanted = all.iter().filter(|slice| is_wanted(slice));
    wanted.map(|slice| Target { mig_uuid: slice.mig_uuid.clone(), ..whole(gpu) }).collect()
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Id(DeviceId::Gpu(uuid) | DeviceId::Mig(uuid)) => out.write_str(uuid),
            Self::Id(DeviceId::Minor(minor)) => write!(out, "/dev/nvidia{minor}"),
            Self::Id(DeviceId::Index(number)) | Self::Listed { position: number, .. } => {
                write!(out, "GPU {number}")
            }
            Self::Id(DeviceId::Instance { card, gpu_instance, .. }) => {
                write!(out, "GPU instance {gpu_instance} of {}", Self::Id((**card).clone()))
            }
            Self::Slice { index, position } => write!(out, "MIG device {index}:{position}"),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Indexes run against minor numbers, and the middle card is in MIG mode.
    pub fn three_cards() -> Inventory {
        let gpu = |uuid: &str, index| Gpu {
            gpu_uuid: uuid.into(),
            gpu_index: Some(index),
            minor_number: Some(2 - index),
            ..Gpu::default()
        };
        let slices =
            [("MIG-x", 3, 0), ("MIG-y", 5, 0), ("MIG-z", 5, 1)].map(|(uuid, gi, ci)| MigSlice {
                mig_uuid: Some(uuid.into()),
                gpu_instance_id: Some(gi),
                compute_instance_id: Some(ci),
                ..MigSlice::default()
            });
        let cards = vec![
            (gpu("GPU-c", 2), vec![]),
            (gpu("GPU-b", 1), slices.into()),
            (gpu("GPU-a", 0), vec![]),
        ];
        Inventory { cards, is_current: true }
    }

    #[test]
    fn every_kind_of_id_finds_its_card_or_slice_and_no_other() {
        let id = |text| Device::Id(DeviceId::parse(text).unwrap());
        let listed = |position, order| Device::Listed { position, order };
        for (device, expected) in [
            (id("GPU-A"), "GPU-a"),
            (id("0"), "GPU-a"),
            (id("nvidia0"), "GPU-c"),
            (id("GPU-b"), "GPU-b"),
            (id("MIG-y"), "GPU-b/MIG-y"),
            (id("nvidia1/gi5"), "GPU-b/MIG-y GPU-b/MIG-z"),
            (id("MIG-GPU-b/5/1"), "GPU-b/MIG-z"),
            (Device::Slice { index: 1, position: 1 }, "GPU-b/MIG-y"),
            (listed(0, Order::Index), "GPU-a"),
            (listed(0, Order::Minor), "GPU-c"),
            (listed(4, Order::Index), "GPU-c"),
            (listed(2, Order::Index), ""),
            (listed(5, Order::Index), ""),
            (id("GPU-d"), ""),
            (id("MIG-w"), ""),
            (id("nvidia0/gi5"), ""),
            (id("4294967295"), ""),
        ] {
            let name =
                |to: Target| to.mig_uuid.iter().fold(to.gpu_uuid, |gpu, mig| gpu + "/" + mig);
            let found: Vec<_> = three_cards().resolve(&device).into_iter().map(name).collect();
            assert_eq!(found.join(" "), expected, "{device}");
        }
    }
}
