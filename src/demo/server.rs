//! A slow data server. It runs in the demo's own process, outside the jobs that are recorded.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

const LATENCY: Duration = Duration::from_millis(120);

/// Answers each byte with a byte, late. It ends with the process.
pub fn start() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(|| serve(client));
        }
    });
    Ok(address)
}

fn serve(mut client: TcpStream) -> io::Result<()> {
    loop {
        client.read_exact(&mut [0])?;
        thread::sleep(LATENCY);
        client.write_all(&[0])?;
    }
}
