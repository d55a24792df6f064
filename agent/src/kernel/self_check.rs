//! Wrong offsets fail silently, so tracing is tried on waits whose answers are known.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::thread;
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::memfd::{MFdFlags, memfd_create};
use whyidle_agent_ebpf::{Activity, EndedBy, Life, State, Traffic};

use super::Error;
use super::tracer::{Message, Tracer, kernel_device};
use crate::clock;

const NAME: &str = "whyidle-check";
/// How long each wait lasts, try by try. On a busy host a short one can end before it blocks.
const PAUSES_MS: [u64; 4] = [2, 10, 40, 150];

/// What the waiting thread knows about itself.
struct Truth {
    tid: u32,
    locked_device: u32,
    /// `None` in a network namespace with no loopback.
    peer_port: Option<u16>,
    _server: Option<TcpStream>,
}

pub fn run(tracer: &mut Tracer) -> Result<(), Error> {
    let mut verdict = Ok(());
    for pause in PAUSES_MS.map(Duration::from_millis) {
        let started_ns = clock::now_ns();
        let waiter = tracer.tracing_children(|| {
            thread::Builder::new().name(NAME.into()).spawn(move || wait(pause))
        });
        let truth = waiter.ok().and_then(|waiter| waiter.join().ok()?.ok());
        let mut activities: Vec<_> = tracer
            .sums
            .take_unseated(u64::MAX)
            .into_iter()
            .chain(tracer.sums.take_seated(u64::MAX))
            .map(|sum| (sum.key.thread, sum.key.activity))
            .collect();
        let (mut lives, mut traffic) = (Vec::new(), Vec::new());
        for message in tracer.take_messages() {
            match message {
                Message::Life(life) => lives.push(life),
                Message::Span(span) => activities.push((span.thread, span.activity)),
                Message::Traffic(step) => traffic.push(step),
            }
        }
        // A time namespace would set the kernel's clock apart from ours.
        lives.retain(|life| (started_ns..clock::now_ns()).contains(&life.born_ns));
        verdict = truth.ok_or("its own waits").and_then(|truth| {
            judge(&truth, &lives, &activities)?;
            judge_traffic(&truth, &traffic)
        });
        if verdict.is_ok() {
            break;
        }
    }
    verdict.map_err(Error::SelfCheck)
}

/// Sleeps, then waits for a second thread through a pipe, a file lock and a socket.
fn wait(pause: Duration) -> io::Result<Truth> {
    let (mut pipe_out, mut pipe_in) = io::pipe()?;
    let held = File::from(memfd_create(NAME, MFdFlags::MFD_CLOEXEC)?);
    let wanted = File::open(format!("/proc/self/fd/{}", held.as_raw_fd()))?;
    held.lock()?;
    let (client, server) = loopback().ok().unzip();
    if let Some(mut client) = client.as_ref() {
        client.write_all(b"?")?;
    }
    let waker = thread::Builder::new().spawn(move || {
        thread::sleep(2 * pause);
        pipe_in.write_all(b".")?;
        thread::sleep(pause);
        held.unlock()?;
        thread::sleep(pause);
        let Some(mut server) = server else { return Ok(None) };
        server.read_exact(&mut [0])?;
        server.write_all(b".")?;
        // Still open when the trace is read, since closing it would end the request too.
        io::Result::Ok(Some(server))
    })?;
    thread::sleep(pause);
    pipe_out.read_exact(&mut [0])?;
    wanted.lock()?;
    if let Some(client) = &client {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(client, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::from(1000_u16))?;
    }
    Ok(Truth {
        _server: waker.join().ok().and_then(Result::ok).flatten(),
        tid: nix::unistd::gettid().as_raw() as u32,
        locked_device: kernel_device(wanted.metadata()?.dev()),
        peer_port: client.and_then(|client| client.peer_addr().ok()).map(|peer| peer.port()),
    })
}

fn loopback() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let client = TcpStream::connect_timeout(&listener.local_addr()?, Duration::from_millis(200))?;
    Ok((client, listener.accept()?.0))
}

/// The error names the first thing that is wrong.
fn judge(
    truth: &Truth,
    lives: &[Life],
    activities: &[(u64, Activity)],
) -> Result<(), &'static str> {
    let is_waiter = |life: &&Life| {
        life.tid == truth.tid
            && life.pid == std::process::id()
            && life.name.starts_with(NAME.as_bytes())
    };
    let waiter = lives.iter().find(is_waiter).ok_or("a thread's identity")?.thread;
    let waker = lives.iter().find(|life| life.creator == waiter).ok_or("a new thread")?.thread;
    let expect = |what, state, fits: &dyn Fn(&Activity) -> bool| {
        let mut of_waiter = activities.iter().filter(|(thread, _)| *thread == waiter);
        of_waiter.any(|(_, found)| found.state == state && fits(found)).then_some(()).ok_or(what)
    };
    expect("time on a CPU", State::RUNNING, &|_| true)?;
    expect("a sleep", State::TIMER, &|sleep| sleep.ended_by == EndedBy::INTERRUPT)?;
    expect("a pipe", State::PIPE, &|read| read.waker == waker)?;
    expect("a file", State::FILE_LOCK, &|lock| lock.resource[0] == truth.locked_device)?;
    let Some(port) = truth.peer_port else { return Ok(()) };
    let address: [u32; 4] = bytemuck::cast(Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets());
    expect("a socket", State::OUTBOUND, &|call| call.port == port && call.resource == address)
}

fn judge_traffic(truth: &Truth, traffic: &[Traffic]) -> Result<(), &'static str> {
    let Some(port) = truth.peer_port else { return Ok(()) };
    let on_port = || traffic.iter().filter(|step| step.port == u32::from(port));
    let request = on_port().find(|step| step.change == Traffic::BEGAN).ok_or("a request")?;
    let is_answer =
        |step: &Traffic| step.change == Traffic::ANSWERED && step.socket == request.socket;
    on_port().any(is_answer).then_some(()).ok_or("an answer")
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn each_wrong_answer_is_named() {
        let truth = Truth { tid: 7, locked_device: 3, peer_port: None, _server: None };
        let mut waiter = Life { thread: 1, tid: 7, pid: std::process::id(), ..Life::zeroed() };
        waiter.name[..NAME.len()].copy_from_slice(NAME.as_bytes());
        let lives = [waiter, Life { thread: 2, creator: 1, ..Life::zeroed() }];
        let right = [
            Activity::of(State::RUNNING),
            Activity { ended_by: EndedBy::INTERRUPT, ..Activity::of(State::TIMER) },
            Activity { waker: 2, ..Activity::of(State::PIPE) },
            Activity { resource: [3, 0, 0, 0], ..Activity::of(State::FILE_LOCK) },
        ]
        .map(|activity| (1, activity));
        assert_eq!(judge(&truth, &lives, &right), Ok(()));
        assert_eq!(judge(&truth, &lives[1..], &right), Err("a thread's identity"));
        for (index, what) in [(1, "a sleep"), (2, "a pipe"), (3, "a file")] {
            let mut wrong = right;
            wrong[index].1 = Activity::of(wrong[index].1.state);
            assert_eq!(judge(&truth, &lives, &wrong), Err(what));
        }
        assert_eq!(judge(&Truth { peer_port: Some(80), ..truth }, &lives, &right), Err("a socket"));
    }
}
