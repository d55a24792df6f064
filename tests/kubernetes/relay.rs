//! A loopback relay to the shared API server, so that one test can lose it alone.

use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{io, thread};

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Up,
    /// Hangs up at once.
    Down,
    /// Accepts, and says nothing.
    Hung,
}

/// It ends with the test process.
pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<(Line, Vec<TcpStream>)>>,
}

impl Relay {
    pub fn to(upstream_port: u16, line: Line) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new((line, Vec::new())));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (line, open) = &mut *shared.lock().unwrap();
                if *line == Line::Up {
                    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream_port)).unwrap();
                    pass_on(&client, &server);
                    pass_on(&server, &client);
                }
                open.extend((*line != Line::Down).then_some(client));
            }
        });
        Self { port, state }
    }

    /// Cuts the connections that it has.
    pub fn set(&self, line: Line) {
        let mut state = self.state.lock().unwrap();
        state.0 = line;
        state.1.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

fn pass_on(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
}
