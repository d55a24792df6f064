//! Gives each name a pseudonym, by a keyed hash. The key is random, and is stored nowhere.
//!
//! A pseudonym keeps what the rules read from a name, so that they decide the same.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Result, anyhow};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::words;
use crate::render::text::{hex, inert};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kept,
    Address,
    Cluster,
    Device,
    FileSystem,
    Host,
    Instance,
    LabelKey,
    /// One kind for all names, since a label can stand for a workload, a user, a team or a model.
    Name,
    Recording,
    /// A peer, a port or a path.
    Resource,
    Run,
    Sentence,
    Version,
}

pub struct Pseudonyms {
    key: Hmac<Sha256>,
    given: BTreeMap<Kind, HashMap<String, String>>,
    /// An address has few enough bits for two hashes to agree.
    addresses: HashSet<IpAddr>,
}

impl Pseudonyms {
    /// The rules break ties between recordings by their ids, so those keep their order.
    pub fn new(mut recording_ids: Vec<String>) -> Result<Self> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| anyhow!("cannot make a key: {error}"))?;
        let key = Hmac::new_from_slice(&secret)?;
        let mut names = Self { key, given: BTreeMap::new(), addresses: HashSet::new() };
        recording_ids.sort();
        for (place, id) in recording_ids.into_iter().enumerate() {
            let pseudonym = names.tagged(&format!("recording-{place:07}"), &id);
            names.given.entry(Kind::Recording).or_default().insert(id, pseudonym);
        }
        Ok(names)
    }

    pub fn of<'a>(&'a mut self, kind: Kind, name: &'a str) -> &'a str {
        if kind == Kind::Kept {
            return name;
        }
        if !self.given.get(&kind).is_some_and(|given| given.contains_key(name)) {
            let pseudonym = self.make(kind, name);
            self.given.entry(kind).or_default().insert(name.into(), pseudonym);
        }
        &self.given[&kind][name]
    }

    /// An entry of `--treat`.
    pub fn treatment(&mut self, entry: &str) -> String {
        let (target, role) = entry.split_once('=').unwrap_or((entry, ""));
        let target = match target {
            _ if is_number(target) => target,
            _ if target.parse::<SocketAddr>().is_ok() => self.of(Kind::Resource, target),
            _ => self.of(Kind::Address, target),
        };
        format!("{target}={role}")
    }

    /// Each kind, name and pseudonym so far.
    pub fn all(&self) -> impl Iterator<Item = [&str; 3]> {
        self.given.iter().flat_map(|(kind, given)| {
            given.iter().map(|(name, pseudonym)| [kind.noun(), name, pseudonym])
        })
    }

    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let mut rows: Vec<_> =
            self.all().filter(|[_, name, pseudonym]| name != pseudonym).collect();
        rows.sort();
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(["pseudonym", "kind", "original"])?;
        for [kind, name, pseudonym] in rows {
            csv.write_record([pseudonym, kind, &inert(name.into(), false)])?;
        }
        Ok(csv.into_inner()?)
    }

    fn make(&mut self, kind: Kind, name: &str) -> String {
        match kind {
            _ if name.trim().is_empty() => name.into(),
            Kind::Address => self.address(name),
            // To a price file, this one means that no cluster was named.
            Kind::Cluster if name == "default" => name.into(),
            Kind::Device => self.tagged(if name.starts_with("MIG-") { "MIG" } else { "GPU" }, name),
            // A FUSE server chooses what follows the dot.
            Kind::FileSystem => name.split('.').next().unwrap_or_default().into(),
            Kind::Instance => self.tagged(kind.noun(), &name.to_lowercase()),
            Kind::LabelKey if words::has(words::LABEL_KEYS, name) => name.into(),
            Kind::Name => self.name(name),
            Kind::Resource => self.resource(name),
            Kind::Run => match name.strip_prefix("slurm-") {
                Some(job_id) => format!("slurm-{}", self.of(Kind::Name, job_id)),
                // The ledger's name for a holder outside any run.
                None if name.strip_prefix("pid-").is_some_and(is_number) => name.into(),
                None => self.tagged(kind.noun(), name),
            },
            Kind::Sentence if words::SENTENCES.contains(&name) => name.into(),
            Kind::Version => name.chars().take_while(|c| c.is_ascii_digit() || *c == '.').collect(),
            _ => self.tagged(kind.noun(), name),
        }
    }

    fn name(&self, name: &str) -> String {
        if words::has(words::NAMES, name) || words::has(words::ANSWERS, &name.to_lowercase()) {
            return name.into();
        }
        let starts = words::NAME_STARTS.split(' ').filter_map(|start| name.get(..start.len()));
        let start =
            starts.into_iter().find(|start| words::has(words::NAME_STARTS, &start.to_lowercase()));
        // Any kind of controller that ends so runs batch jobs.
        self.tagged(start.unwrap_or("name"), name) + if name.ends_with("Job") { "Job" } else { "" }
    }

    fn resource(&mut self, name: &str) -> String {
        let is_numbered = |word| name.strip_prefix(word).is_some_and(is_number);
        match name.rsplit_once(':').filter(|_| name.parse::<SocketAddr>().is_ok()) {
            Some((address, port)) => format!("{}:{port}", self.of(Kind::Address, address)),
            None if is_numbered("port ") || is_numbered("system call ") => name.into(),
            None if words::RESOURCES.contains(&name) => name.into(),
            None => self.tagged(if name.starts_with('/') { "/path" } else { "resource" }, name),
        }
    }

    /// One of this host's own becomes another loopback address, and any other one from a range
    /// that is never routed.
    fn address(&mut self, name: &str) -> String {
        let Ok(address) = name.trim_matches(['[', ']']).parse::<IpAddr>() else {
            return self.tagged("address", name);
        };
        let mut bits = self.hash("address", name);
        loop {
            let [a, b, c, d, ..] = bits;
            let pseudonym: IpAddr = match address {
                _ if address.is_loopback() || address.is_unspecified() => {
                    Ipv4Addr::new(127, b.max(1), c, d).into()
                }
                IpAddr::V4(_) => Ipv4Addr::new(240 + a % 15, b, c, d).into(),
                IpAddr::V6(_) => {
                    Ipv6Addr::from((0x2001_0db8 << 96) | (u128::from_le_bytes(bits) >> 64)).into()
                }
            };
            if self.addresses.insert(pseudonym) {
                return if pseudonym.is_ipv4() {
                    pseudonym.to_string()
                } else {
                    format!("[{pseudonym}]")
                };
            }
            bits = self.hash("address", &hex(&bits));
        }
    }

    fn tagged(&self, tag: &str, name: &str) -> String {
        format!("{tag}-{}", hex(&self.hash(tag, name)[..6]))
    }

    fn hash(&self, tag: &str, name: &str) -> [u8; 16] {
        let digest =
            self.key.clone().chain_update(format!("{tag}\0{name}")).finalize().into_bytes();
        std::array::from_fn(|index| digest[index])
    }
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Kept | Self::Sentence => "text",
            Self::Address => "address",
            Self::Cluster => "cluster",
            Self::Device => "device",
            Self::FileSystem => "file system",
            Self::Host => "host",
            Self::Instance => "instance",
            Self::LabelKey => "label",
            Self::Name => "name",
            Self::Recording => "recording",
            Self::Resource => "resource",
            Self::Run => "run",
            Self::Version => "version",
        }
    }
}

fn is_number(text: &str) -> bool {
    text.parse::<u32>().is_ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn names() -> Pseudonyms {
        Pseudonyms::new(Vec::new()).unwrap()
    }

    #[test]
    fn a_pseudonym_keeps_what_the_rules_read_and_no_more() {
        let mut names = names();
        for (kind, name, start, end) in [
            (Kind::Name, "pt_NCCL_secret", "pt_NCCL-", ""),
            (Kind::Name, "ZMQbg/secret", "ZMQbg/-", ""),
            (Kind::Name, "nvidia-cuda-mps-secret", "nvidia-cuda-mps-", ""),
            (Kind::Name, "secretJob", "name-", "Job"),
            (Kind::Name, "naïve-secret-ü", "name-", ""),
            (Kind::Run, "slurm-secret", "slurm-name-", ""),
            (Kind::Resource, "[::1]:8000", "127.", ":8000"),
            (Kind::Resource, "127.0.0.1:8000", "127.", ":8000"),
            (Kind::Resource, "[fd00::7]:443", "[2001:db8:", "]:443"),
            (Kind::Resource, "port secret", "resource-", ""),
            (Kind::Version, "6.1.0-secret", "6.1.0", "6.1.0"),
            (Kind::FileSystem, "fuse.secret", "fuse", "fuse"),
        ] {
            let pseudonym = names.of(kind, name);
            assert!(pseudonym.starts_with(start) && pseudonym.ends_with(end), "{pseudonym}");
            assert!(pseudonym != name && !pseudonym.contains("secret"), "{pseudonym}");
        }
    }

    #[test]
    fn treatments_name_the_same_peers_as_the_evidence() {
        let mut names = names();
        for address in ["10.0.0.5", "[fd00::7]"] {
            let peer = names.of(Kind::Resource, &format!("{address}:80")).to_owned();
            assert_eq!(names.treatment(&format!("{address}:80=rank")), format!("{peer}=rank"));
            let alone = names.treatment(&format!("{address}=data"));
            assert_eq!(alone.replace("=data", ":80"), peer);
        }
        assert_eq!(names.treatment("80=demand"), "80=demand");
    }

    #[test]
    fn no_two_addresses_or_keys_agree() {
        let mut one = names();
        let all = (0..20_000).map(|host| format!("127.0.{}.{}", host / 256, host % 256));
        let given: HashSet<_> = all.map(|it| one.of(Kind::Address, &it).to_owned()).collect();
        assert_eq!(given.len(), 20_000);
        assert_ne!(one.of(Kind::Host, "a"), names().of(Kind::Host, "a"));
    }

    #[test]
    fn every_label_that_a_rule_reads_keeps_its_key() {
        let folders = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/queries/sql")).unwrap();
        let files = folders.flat_map(|folder| fs::read_dir(folder.unwrap().path())).flatten();
        let sql: String = files.flat_map(|file| fs::read_to_string(file.unwrap().path())).collect();
        let keys: Vec<_> =
            sql.split("labels['").skip(1).flat_map(|it| it.split('\'').next()).collect();
        assert!(keys.contains(&"team"));
        for key in keys {
            assert!(words::has(words::LABEL_KEYS, key), "add {key} to LABEL_KEYS");
        }
    }
}
