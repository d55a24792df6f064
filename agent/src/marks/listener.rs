//! Accepts senders on a thread of its own, so that each is identified before it can exit.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::socket::{Shutdown, getsockopt, setsockopt, shutdown, sockopt};
use nix::sys::time::TimeVal;

use super::sender::Sender;
use super::settings::{SOCKET_VARIABLE, socket_address};
use super::wire::GREETING;
use crate::Warn;

/// How soon the path is taken over from an agent that has stopped, or made again.
const CHECK_EVERY: Duration = Duration::from_secs(2);
const QUEUED_ARRIVALS: usize = 32;
const FINISH_PATIENCE: Duration = Duration::from_secs(1);
/// By one process, in a second or two.
const MOST_CALLS: u32 = 200;
const NO_SOCKET: &str = "something that is no socket is in the way";

pub type Arrival = (UnixStream, Sender);

pub struct Listener {
    arrivals: Receiver<Arrival>,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    socket: Option<Arc<UnixListener>>,
    is_stopping: bool,
}

impl Listener {
    /// The name is abstract: any user reaches it, it needs no folder, and it goes with this process.
    pub fn of_command(command: &mut Command) -> Result<Self> {
        let name = format!("@whyidle-marks/{}", uuid::Uuid::new_v4().simple());
        let socket = socket_address(name.as_ref()).and_then(|at| UnixListener::bind_addr(&at));
        let socket = socket.context("the command's marks cannot be taken")?;
        command.env(SOCKET_VARIABLE, name);
        Self::start(move |porter| porter.serve(&Arc::new(socket), || true))
    }

    /// Listens at `path` whenever no other agent does.
    pub fn keep(path: PathBuf, warn: Warn) -> Result<Self> {
        Self::start(move |porter| {
            let (mut has_warned, shown) = (false, path.display());
            while !porter.is_stopping() {
                match bind(&path) {
                    Ok(socket) => {
                        tracing::info!("taking marks at {shown}");
                        let own = identity(&path);
                        let socket = Arc::new(socket);
                        porter.serve(&socket, || identity(&path) == own);
                        if own.is_some() && identity(&path) == own {
                            let _ = fs::remove_file(&path);
                        }
                        has_warned = false;
                        continue;
                    }
                    Err(_) if has_warned => {}
                    Err(error) if error.kind() == ErrorKind::AddrInUse => {
                        tracing::info!("another agent takes the marks at {shown}, until it stops");
                    }
                    Err(error) => warn(&format!(
                        "no marks until {shown} can be used: {error}; set `marks.socket` to another \
                         path, or to off"
                    )),
                }
                has_warned = true;
                thread::sleep(CHECK_EVERY);
            }
        })
    }

    fn start(work: impl FnOnce(Porter) + Send + 'static) -> Result<Self> {
        let ((queue, arrivals), shared) = (mpsc::sync_channel(QUEUED_ARRIVALS), Arc::default());
        let porter = Porter { queue, shared: Arc::clone(&shared) };
        let thread = thread::Builder::new().name("whyidle-marks".into());
        thread.spawn(move || work(porter)).context("marks cannot be taken")?;
        Ok(Self { arrivals, shared })
    }

    /// The last call stops listening, and waits for the senders that have connected already.
    pub fn arrivals(&self, is_last: bool) -> Vec<Arrival> {
        if !is_last || !self.stop() {
            return self.arrivals.try_iter().take(2 * QUEUED_ARRIVALS).collect();
        }
        let deadline = Instant::now() + FINISH_PATIENCE;
        let next =
            || self.arrivals.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok();
        std::iter::from_fn(next).collect()
    }

    /// False if it was not listening.
    fn stop(&self) -> bool {
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        shared.is_stopping = true;
        // `accept` then gives those that are queued, and fails.
        shared
            .socket
            .take()
            .is_some_and(|socket| shutdown(socket.as_raw_fd(), Shutdown::Both).is_ok())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Porter {
    queue: SyncSender<Arrival>,
    shared: Arc<Mutex<Shared>>,
}

impl Porter {
    fn is_stopping(&self) -> bool {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner).is_stopping
    }

    fn serve(&self, socket: &Arc<UnixListener>, is_reachable: impl Fn() -> bool) {
        let patience = TimeVal::new(CHECK_EVERY.as_secs() as _, 0);
        let _ = setsockopt(socket, sockopt::ReceiveTimeout, &patience);
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        if shared.is_stopping {
            let _ = shutdown(socket.as_raw_fd(), Shutdown::Both);
        }
        shared.socket = Some(Arc::clone(socket));
        drop(shared);
        let (mut checked, mut calls) = (Instant::now(), HashMap::new());
        loop {
            match socket.accept() {
                Ok((stream, _)) => {
                    if greet(stream, &mut calls).is_some_and(|one| self.queue.send(one).is_err()) {
                        return;
                    }
                }
                Err(_) if self.is_stopping() => return,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Out of descriptors.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
            if checked.elapsed() >= CHECK_EVERY / 2 {
                (checked, calls) = (Instant::now(), HashMap::new());
                if !is_reachable() {
                    return;
                }
            }
        }
    }
}

fn greet(mut stream: UnixStream, calls: &mut HashMap<i32, u32>) -> Option<Arrival> {
    let pid = getsockopt(&stream, sockopt::PeerCredentials).ok()?.pid();
    let calls = calls.entry(pid).or_default();
    *calls += 1;
    if *calls > MOST_CALLS {
        return None;
    }
    stream.set_nonblocking(true).ok()?;
    let sender = Sender::read(pid);
    // Asked afterwards: if it is still there, nobody else can have had its pid meanwhile.
    let sender = if is_peer_reaped(&stream) { Sender::gone(pid) } else { sender };
    let _ = stream.write_all(GREETING.as_bytes());
    Some((stream, sender))
}

/// Always false before Linux 6.5.
fn is_peer_reaped(stream: &UnixStream) -> bool {
    let (mut pidfd, mut size): (libc::c_int, libc::socklen_t) = (-1, size_of::<libc::c_int>() as _);
    let (socket, to) = (stream.as_raw_fd(), (&raw mut pidfd).cast());
    // SAFETY: the kernel writes at most `size` bytes to `pidfd`.
    if unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERPIDFD, to, &mut size) } != 0
    {
        return matches!(
            io::Error::last_os_error().raw_os_error(),
            Some(libc::EINVAL | libc::ESRCH)
        );
    }
    // SAFETY: the kernel has just opened it for this thread.
    let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
    let no_info = std::ptr::null::<libc::siginfo_t>();
    // SAFETY: signal 0 sends nothing, and the call takes a null pointer.
    let sent =
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), 0, no_info, 0) };
    sent != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

/// Replaces only a socket that nobody listens on. Any user may connect: the kernel says who did.
fn bind(path: &Path) -> io::Result<UnixListener> {
    let address = socket_address(path.as_os_str())?;
    if address.as_pathname().is_none() {
        return UnixListener::bind_addr(&address);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    if let Some(folder) = folder.filter(|folder| !folder.exists()) {
        fs::create_dir_all(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            return Err(io::Error::other(NO_SOCKET));
        }
        if UnixStream::connect(path).is_err_and(|why| why.kind() == ErrorKind::ConnectionRefused) {
            fs::remove_file(path)?;
        }
    }
    let socket = UnixListener::bind_addr(&address)?;
    open_to_all(path)?;
    Ok(socket)
}

/// Whoever can write to the folder, as a container may, could have put a link there by now.
fn open_to_all(path: &Path) -> io::Result<()> {
    let file =
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)?;
    if !file.metadata()?.file_type().is_socket() {
        return Err(io::Error::other(NO_SOCKET));
    }
    let held = format!("/proc/self/fd/{}", file.as_raw_fd());
    fs::set_permissions(held, Permissions::from_mode(0o666))
}

/// A bound socket keeps its inode from being used again.
fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().map(|found| (found.dev(), found.ino()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_socket_is_opened_to_all_and_nothing_that_a_link_leads_to() {
        let folder = tempfile::tempdir().unwrap();
        let [socket, link] = ["socket", "link"].map(|name| folder.path().join(name));
        let mode = || fs::metadata(&socket).unwrap().mode() & 0o777;
        let _bound = bind(&socket).unwrap();
        assert_eq!(mode(), 0o666);
        fs::set_permissions(&socket, Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::symlink(&socket, &link).unwrap();
        assert!(open_to_all(&link).is_err());
        assert_eq!(mode(), 0o600);
    }
}
