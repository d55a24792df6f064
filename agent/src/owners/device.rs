//! The names by which schedulers refer to a GPU or a MIG slice.

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceId {
    /// As NVML spells it, with `GPU-`.
    Gpu(String),
    /// As NVML spells it, with `MIG-`.
    Mig(String),
    /// The N of `/dev/nvidiaN`, which need not be the index.
    Minor(u32),
    /// NVML's index.
    Index(u32),
    /// A MIG slice by its place on a card.
    Instance { card: Box<DeviceId>, gpu_instance: u32, compute_instance: Option<u32> },
}

impl DeviceId {
    /// Reads `GPU-<uuid>`, `MIG-<uuid>`, `MIG-GPU-<uuid>/<gi>/<ci>`, `nvidia0`, `nvidia0/gi3` or `0`.
    pub fn parse(text: &str) -> Option<Self> {
        let is_uuid = |prefix: &str, text: &str| {
            text.strip_prefix(prefix).is_some_and(|rest| !rest.is_empty() && !rest.contains(':'))
        };
        let instance = |card, gpu_instance, compute_instance| {
            Some(Self::Instance { card: Box::new(card), gpu_instance, compute_instance })
        };
        match text.split('/').collect::<Vec<_>>()[..] {
            [uuid] if is_uuid("GPU-", uuid) => Some(Self::Gpu(uuid.into())),
            [uuid] if is_uuid("MIG-", uuid) => Some(Self::Mig(uuid.into())),
            [word] => number("nvidia", word).map(Self::Minor).or(number("", word).map(Self::Index)),
            [node, gi] => instance(Self::Minor(number("nvidia", node)?), number("gi", gi)?, None),
            [uuid, gi, ci] if is_uuid("MIG-GPU-", uuid) => {
                let card = Self::Gpu(uuid["MIG-".len()..].into());
                instance(card, number("", gi)?, Some(number("", ci)?))
            }
            _ => None,
        }
    }

    /// Reads a device plugin's id, which may name one replica of the device: `::N`, or `/vgpuN` on
    /// GKE. Also says whether it does.
    pub fn parse_offer(text: &str) -> Option<(Self, bool)> {
        let split = ["::", "/vgpu"].into_iter().find_map(|mark| text.rsplit_once(mark));
        match split {
            Some((device, replica)) => number("", replica).and(Some((Self::parse(device)?, true))),
            None => Some((Self::parse(text)?, false)),
        }
    }
}

fn number(prefix: &str, text: &str) -> Option<u32> {
    let digits = text.strip_prefix(prefix)?;
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::DeviceId::*;
    use super::*;

    #[test]
    fn every_form_of_a_device_plugins_id_is_read() {
        let (gpu, mig) = (|| Gpu("GPU-ab-12".into()), || Mig("MIG-cd-34".into()));
        let slice = |card, gpu_instance, compute_instance| Instance {
            card: Box::new(card),
            gpu_instance,
            compute_instance,
        };
        for (text, device, is_replica) in [
            ("GPU-ab-12", gpu(), false),
            ("GPU-ab-12::3", gpu(), true),
            ("MIG-cd-34", mig(), false),
            ("MIG-cd-34::10", mig(), true),
            ("MIG-GPU-ab-12/7/0", slice(gpu(), 7, Some(0)), false),
            ("MIG-GPU-ab-12/7/1::2", slice(gpu(), 7, Some(1)), true),
            ("nvidia2", Minor(2), false),
            ("nvidia2/vgpu1", Minor(2), true),
            ("nvidia0/gi3", slice(Minor(0), 3, None), false),
            ("nvidia0/gi3/vgpu1", slice(Minor(0), 3, None), true),
            ("5", Index(5), false),
            ("5::0", Index(5), true),
        ] {
            assert_eq!(DeviceId::parse_offer(text), Some((device, is_replica)), "{text}");
        }
        for text in ["", "GPU-", "GPU-a::x", "nvidiactl", "nvidia0/x", "0000:3b:00.0", "-1", "::1"]
        {
            assert_eq!(DeviceId::parse_offer(text), None, "{text}");
        }
    }
}
