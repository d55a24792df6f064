//! DRA names a device by its pool and a name. The driver's ResourceSlices give its UUID.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::{Kind, Object};
use super::knowledge::Knowledge;
use super::problems::Topic;
use super::settings::Settings;
use crate::owners::device::DeviceId;

pub const DRIVER: &str = "gpu.nvidia.com";
const UUID: [&str; 2] = ["uuid", "gpu.nvidia.com/uuid"];

/// A pool, and a device's name in it.
pub type Address = (String, String);

pub struct Slices;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    driver: String,
    pool: Pool,
    devices: Option<Vec<Device>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Pool {
    name: String,
    generation: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Device {
    name: String,
    attributes: Option<BTreeMap<String, Attribute>>,
    /// Where v1beta1 has the attributes.
    basic: Option<Box<Device>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Attribute {
    string: Option<String>,
}

impl Kind for Slices {
    type Spec = Spec;
    type Status = IgnoredAny;
    /// With its pool's generation.
    type Kept = (i64, Vec<(Address, DeviceId)>);

    const TOPIC: Topic = Topic::Slices;
    const GROUP: &str = "resource.k8s.io";
    const VERSIONS: &[&str] = &["v1", "v1beta2", "v1beta1"];
    const PLURAL: &str = "resourceslices";
    const NODE_FIELD: Option<&str> = Some("spec.nodeName");
    const LOSS: &str = "a GPU claimed through DRA has an owner only while a process holds it";

    fn keep(object: Object<Self>, _: &Settings) -> Self::Kept {
        let spec = object.spec.filter(|spec| spec.driver == DRIVER).unwrap_or_default();
        let devices = spec.devices.into_iter().flatten().filter_map(|device| {
            let attributes = device.attributes.or_else(|| device.basic?.attributes)?;
            let uuid = UUID.iter().find_map(|key| attributes.get(*key)?.string.as_ref())?;
            Some(((spec.pool.name.clone(), device.name), DeviceId::parse(uuid)?))
        });
        (spec.pool.generation, devices.collect())
    }

    /// A driver that restarts withdraws its slices for a while, and its pods keep their devices.
    fn store(slices: &BTreeMap<String, Self::Kept>, _: &str, knowledge: &mut Knowledge) {
        let mut oldest_first: Vec<_> = slices.values().collect();
        oldest_first.sort_by_key(|(generation, _)| generation);
        knowledge
            .claimable
            .extend(oldest_first.into_iter().flat_map(|(_, devices)| devices.clone()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_older_form_of_a_slice_is_read_and_other_drivers_are_not() {
        let devices_of = |driver| {
            let device =
                json!({"name": "gpu-0", "basic": {"attributes": {"uuid": {"string": "GPU-a"}}}});
            let spec = json!({"driver": driver, "pool": {"name": "n"}, "devices": [device]});
            let object = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            Slices::keep(object, &Settings::default()).1
        };
        assert_eq!(
            devices_of(DRIVER),
            [(("n".into(), "gpu-0".into()), DeviceId::Gpu("GPU-a".into()))]
        );
        assert_eq!(devices_of("gpu.amd.com"), []);
    }
}
