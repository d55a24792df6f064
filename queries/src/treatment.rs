//! What a user knows about a port or peer, which overrides the server rule's own judgement.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

const ROLES: [&str; 4] = ["demand", "data", "rank", "monitoring"];

/// `PORT=ROLE`, `ADDRESS=ROLE` or `ADDRESS:PORT=ROLE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Treatment {
    address: Option<IpAddr>,
    pub(crate) port: Option<u16>,
    pub(crate) role: &'static str,
}

impl Treatment {
    /// The address as the evidence has it before a port.
    pub(crate) fn address(&self) -> Option<String> {
        self.address.map(|address| match address {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        })
    }
}

impl FromStr for Treatment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (target, role) =
            text.split_once('=').ok_or("give PORT=ROLE or PEER=ROLE, such as 8000=demand")?;
        let (target, role) = (target.trim(), role.trim());
        let role = ROLES.into_iter().find(|known| role.eq_ignore_ascii_case(known));
        let role = role.ok_or_else(|| format!("the role is one of {}", ROLES.join(", ")))?;
        let (address, port) = if let Ok(port) = target.parse() {
            (None, Some(port))
        } else if let Ok(peer) = target.parse::<SocketAddr>() {
            (Some(peer.ip()), Some(peer.port()))
        } else {
            let address = target.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
            let problem =
                "give a port up to 65535, an IP address, or both; host names are not recorded";
            (Some(address.map_err(|_| problem)?), None)
        };
        Ok(Self { address: address.map(|address| address.to_canonical()), port, role })
    }
}

impl fmt::Display for Treatment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target: Vec<_> =
            self.address().into_iter().chain(self.port.map(|port| port.to_string())).collect();
        write!(out, "{}={}", target.join(":"), self.role)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_treatment_is_written_as_the_evidence_names_peers() {
        for (given, written) in [
            ("8000=demand", "8000=demand"),
            (" 10.0.0.5 = Rank", "10.0.0.5=rank"),
            ("[::ffff:10.0.0.5]:6379=demand", "10.0.0.5:6379=demand"),
            ("FD00:0::1=data", "[fd00::1]=data"),
        ] {
            let treatment: Treatment = given.parse().unwrap();
            assert_eq!(treatment.to_string(), written);
            assert_eq!(written.parse(), Ok(treatment));
        }
        for bad in ["8000", "=demand", "70000=demand", "redis:6379=demand", "80=sleep"] {
            assert!(bad.parse::<Treatment>().is_err(), "{bad}");
        }
    }
}
