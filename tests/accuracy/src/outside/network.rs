//! Servers that the programs call, and clients that call the programs. All are on loopback.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::thread;

/// Reads lines that hold a delay in milliseconds, and answers each with a byte after that delay.
pub struct SlowServer {
    pub port: u16,
    listener: TcpListener,
}

impl SlowServer {
    pub fn start() -> io::Result<SlowServer> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let accepting = listener.try_clone()?;
        thread::spawn(move || {
            while let Ok((client, _)) = accepting.accept() {
                thread::spawn(move || answer(&client));
            }
        });
        Ok(SlowServer { port: listener.local_addr()?.port(), listener })
    }
}

impl Drop for SlowServer {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this server's. Shutting it down makes `accept` fail.
        unsafe { libc::shutdown(self.listener.as_raw_fd(), libc::SHUT_RDWR) };
    }
}

fn answer(mut client: &TcpStream) -> io::Result<()> {
    for line in BufReader::new(client).lines() {
        super::pause(line?.parse().map_err(io::Error::other)?);
        client.write_all(b"!")?;
    }
    Ok(())
}

/// `None` until the program has said where it listens.
fn connect(port_file: &Path) -> io::Result<Option<TcpStream>> {
    let port = fs::read_to_string(port_file).ok().and_then(|text| text.parse::<u16>().ok());
    port.map(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port))).transpose()
}

pub fn scrape(port_file: &Path) -> io::Result<()> {
    let Some(mut server) = connect(port_file)? else { return Ok(()) };
    server.write_all(b"GET /metrics HTTP/1.1\r\nConnection: close\r\n\r\n")?;
    server.read_to_end(&mut Vec::new()).map(drop)
}

/// Makes one request on a connection that is kept open, and reads the chunked answer.
pub fn generate(port_file: &Path, connection: &mut Option<TcpStream>) -> io::Result<()> {
    if connection.is_none() {
        *connection = connect(port_file)?;
    }
    let Some(server) = connection else { return Ok(()) };
    server.write_all(b"POST /generate HTTP/1.1\r\nContent-Length: 0\r\n\r\n")?;
    let (mut answer, mut buffer) = (Vec::new(), [0; 4096]);
    while !answer.ends_with(b"\r\n0\r\n\r\n") {
        match server.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => answer.extend(&buffer[..length]),
        }
    }
    Ok(())
}
