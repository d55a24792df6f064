//! Servers that the programs call, and clients that call the programs. All are on loopback.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

/// Reads lines that hold a delay in milliseconds, and answers each with a byte after that delay.
pub struct SlowServer {
    pub address: SocketAddr,
    listener: TcpListener,
}

impl SlowServer {
    pub fn start(host: Ipv4Addr, port: u16) -> io::Result<SlowServer> {
        let listener = TcpListener::bind((host, port))?;
        let accepting = listener.try_clone()?;
        thread::spawn(move || {
            while let Ok((client, _)) = accepting.accept() {
                thread::spawn(move || answer(&client));
            }
        });
        Ok(SlowServer { address: listener.local_addr()?, listener })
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
pub fn post(port_file: &Path, path: &str, connection: &mut Option<TcpStream>) -> io::Result<()> {
    if connection.is_none() {
        *connection = connect(port_file)?;
    }
    connection.as_mut().map_or(Ok(()), |server| exchange(server, path))
}

/// The same on a new connection to a Unix socket, once that exists.
pub fn post_locally(socket: &Path) -> io::Result<()> {
    UnixStream::connect(socket).map_or(Ok(()), |mut server| exchange(&mut server, "/generate"))
}

fn exchange(server: &mut (impl Read + Write), path: &str) -> io::Result<()> {
    server.write_all(format!("POST {path} HTTP/1.1\r\nContent-Length: 0\r\n\r\n").as_bytes())?;
    let (mut answer, mut buffer) = (Vec::new(), [0; 4096]);
    while !answer.ends_with(b"\r\n0\r\n\r\n") {
        match server.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => answer.extend(&buffer[..length]),
        }
    }
    Ok(())
}
