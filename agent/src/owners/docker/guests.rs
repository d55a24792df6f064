//! Naming a GPU for a container keeps nobody else off it. So it is the container's only while all
//! its holders have been given it too, and otherwise its holders pay.

use std::collections::HashMap;

use crate::owners::inventory::{Device, Inventory, Target};
use crate::owners::{Claim, Owner};

#[derive(Default)]
pub struct Guests {
    /// When each device's last guest was found gone. `None` while it has one.
    gone_ns: HashMap<Device, Option<u64>>,
}

impl Guests {
    /// Those of the containers' claims that stand. `held` is what each holder holds, and its owner.
    pub fn allow(
        &mut self,
        claims: &[Claim],
        held: &[(Target, Option<Owner>)],
        inventory: &Inventory,
        now_ns: u64,
    ) -> Vec<Claim> {
        let covers = |claim: &Claim, held: &Target| {
            inventory
                .resolve(&claim.device)
                .iter()
                .any(|own| own == held || (own.gpu_uuid == held.gpu_uuid && own.mig_uuid.is_none()))
        };
        let is_guest = |(target, owner): &&(Target, Option<Owner>)| {
            !claims
                .iter()
                .any(|claim| Some(&claim.owner) == owner.as_ref() && covers(claim, target))
        };
        let guests: Vec<_> = held.iter().filter(is_guest).map(|(target, _)| target).collect();
        self.gone_ns.retain(|device, _| claims.iter().any(|claim| claim.device == *device));
        let mut standing = Vec::new();
        for claim in claims {
            if guests.iter().any(|target| covers(claim, target)) {
                self.gone_ns.insert(claim.device.clone(), None);
            } else {
                let gone_ns = self.gone_ns.get_mut(&claim.device);
                let earliest_ns = gone_ns.map_or(0, |ns| *ns.get_or_insert(now_ns));
                standing.push(Claim { earliest_ns, ..claim.clone() });
            }
        }
        standing
    }
}
