//! Where marks are taken.

use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net;
use std::path::PathBuf;

/// In a folder of its own, which containers mount.
pub const DEFAULT_SOCKET: &str = "/run/whyidle/marks.sock";
/// Senders read it, and it is the daemon's variable for `marks.socket`.
pub const SOCKET_VARIABLE: &str = "WHYIDLE_MARKS_SOCKET";

pub struct Settings {
    pub(crate) socket: Option<PathBuf>,
    pub(crate) otlp: Option<SocketAddr>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { socket: Some(DEFAULT_SOCKET.into()), otlp: None }
    }
}

/// Those of `whyidle record`.
#[derive(clap::Args, Clone)]
#[group(id = "marks")]
pub struct Flags {
    /// Take COMMAND's OpenTelemetry spans as marks, over OTLP/HTTP on a free loopback port
    #[arg(long)]
    otlp: bool,
    /// The same on this port, such as 4318, for a COMMAND that has its endpoint built in
    #[arg(long, value_name = "PORT", value_parser = parse_otlp_address)]
    otlp_listen: Option<SocketAddr>,
}

impl Flags {
    pub(crate) fn settings(&self) -> Settings {
        let any_port = self.otlp.then_some((Ipv4Addr::LOCALHOST, 0).into());
        Settings { socket: None, otlp: self.otlp_listen.or(any_port) }
    }
}

/// A path, or after `@` a name in the abstract namespace.
pub fn socket_address(socket: &OsStr) -> io::Result<net::SocketAddr> {
    match socket.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => net::SocketAddr::from_abstract_name(name),
        None => net::SocketAddr::from_pathname(socket),
    }
}

pub(crate) fn parse_otlp_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    address.ok().filter(|address: &SocketAddr| address.ip().is_loopback()).ok_or_else(|| {
        "give a port, or \"127.0.0.1:PORT\": only a sender on this host can be identified".into()
    })
}
