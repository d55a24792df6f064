//! What a blocked thread waits for, from the arguments of its system call.

use whyidle_agent_ebpf::{Landmarks, State};

use super::calls::{self, Blocks, Timeout};
use super::descriptors::{Descriptor, Names, PipeEnd};
use super::files::{self, Memory};
use super::parse::{self, Call};
use super::sockets::Tcp;
use crate::clock::{self, MILLISECOND_NS, SECOND_NS};
use crate::kernel::local_port;

const STACK_WORDS: usize = 48;
const MOST_WATCHED: usize = 32;

#[derive(Clone, Debug)]
pub struct Wait {
    pub state: State,
    pub resource: Option<String>,
    pub detail: Option<&'static str>,
    pub in_cuda: bool,
    /// Where a thread that can end it would be.
    pub reach: Vec<Reach>,
    /// The id of the thread or child that the call itself names.
    pub awaited: Option<i32>,
    /// The earliest moment at which it can time out.
    pub deadline_ns: Option<u64>,
    /// How many TCP sockets it is for.
    pub sockets: usize,
    /// One of its sockets has yet to be looked up.
    pub is_unsure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    OwnProcess,
    Children,
    HolderOfPipe(PipeEnd),
    HolderOfTcp(u64),
    HolderOfUnixSocket,
    Anywhere,
}

impl Wait {
    pub fn of(state: State) -> Self {
        Self {
            state,
            resource: None,
            detail: None,
            in_cuda: false,
            reach: if state == State::CHILD { vec![Reach::Children] } else { Vec::new() },
            awaited: None,
            deadline_ns: None,
            sockets: 0,
            is_unsure: false,
        }
    }

    fn reaching(state: State, reach: impl IntoIterator<Item = Reach>) -> Self {
        Self { reach: reach.into_iter().collect(), ..Self::of(state) }
    }

    /// From `wchan` and the letter in `stat`, where no system call tells more.
    pub fn from_channel(channel: &str, letter: char) -> Self {
        match (calls::by_channel(channel), letter) {
            (_, 'T' | 't') => Self::of(State::STOPPED),
            (Some(State::FUTEX), _) => Self::reaching(State::FUTEX, [Reach::OwnProcess]),
            (Some(state @ (State::PIPE | State::UNIX_SOCKET | State::EPOLL)), _) => {
                Self::reaching(state, [Reach::Anywhere])
            }
            (Some(state), _) => Self::of(state),
            (None, 'D') => Self::of(State::FILE),
            (None, _) => Self::of(State::KERNEL),
        }
    }
}

pub struct Classifier<'a> {
    pub pid: i32,
    pub landmarks: Landmarks,
    pub names: &'a mut Names,
    pub memory: Memory,
    /// The wait began after this.
    pub after_ns: u64,
}

impl Classifier<'_> {
    /// `None` if the call does not say.
    pub fn wait_in(&mut self, call: &Call) -> Option<Wait> {
        let [first, second, ..] = call.arguments;
        let mut wait = match calls::by_number(call.number) {
            Blocks::Descriptor(detail) => match self.names.describe(self.pid, first as i32)? {
                Descriptor::Path => {
                    let resource = Some(self.names.mount(self.pid, first as i32)?);
                    Wait { resource, detail: Some(detail), ..Wait::of(State::FILE) }
                }
                descriptor => wait_on(&descriptor),
            },
            Blocks::Storage(detail) => Wait { detail: Some(detail), ..Wait::of(State::FILE) },
            Blocks::Poll(timeout) => {
                let entries = self.memory.words(first, (second as u32 as usize).min(MOST_WATCHED));
                let numbers = entries.iter().map(|entry| bytemuck::cast::<_, [i32; 2]>(*entry)[0]);
                self.wait_on_any(numbers.collect(), call, timeout)
            }
            Blocks::Select(timeout) => {
                let count = (first as u32 as usize).min(libc::FD_SETSIZE);
                let sets = call.arguments[1..3].iter().filter(|set| **set != 0 && count > 0);
                let sets = sets.map(|set| self.memory.words(*set, count.div_ceil(64)));
                let numbers = sets.flat_map(|set| members(set, count)).collect();
                self.wait_on_any(numbers, call, timeout)
            }
            Blocks::Epoll(timeout) => {
                let details = files::text(&format!("/proc/{}/fdinfo/{}", self.pid, first as i32));
                let numbers = parse::values_of(&details, "tfd:").map(|number| number as i32);
                let mut wait = self.wait_on_any(numbers.collect(), call, timeout);
                // Every loop has a pipe or the like, through which its own threads wake it.
                if matches!(wait.state, State::PIPE | State::UNIX_SOCKET) {
                    wait.state = State::EPOLL;
                }
                Wait { detail: Some("event_loop"), ..wait }
            }
            Blocks::Futex if within(self.landmarks.python_runtime, first) => {
                return Some(Wait::of(State::GIL));
            }
            Blocks::Futex => self.futex(call),
            Blocks::Child(argument) => {
                let awaited = Some(call.arguments[argument] as i32).filter(|pid| *pid > 0);
                Wait { awaited, ..Wait::of(State::CHILD) }
            }
            Blocks::Plain(state) => Wait::of(state),
            Blocks::Unknown => return None,
        };
        let cuda = self.landmarks.cuda;
        wait.in_cuda = cuda[1] != 0
            && self.memory.words(call.stack, STACK_WORDS).iter().any(|word| within(cuda, *word));
        Some(wait)
    }

    fn futex(&mut self, call: &Call) -> Wait {
        let [_, operation, value, timeout, ..] = call.arguments;
        let has = |flag: i32| operation as i32 & flag != 0;
        let deadline_ns = self.duration_ns(timeout, 1).map(|ns| {
            if operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT {
                self.after_ns.saturating_add(ns)
            } else if has(libc::FUTEX_CLOCK_REALTIME) {
                let utc_ns = clock::read_ns(nix::time::ClockId::CLOCK_REALTIME);
                ns.saturating_add(clock::now_ns()).saturating_sub(utc_ns)
            } else {
                ns
            }
        });
        let is_private = has(libc::FUTEX_PRIVATE_FLAG);
        let reach = if is_private { Reach::OwnProcess } else { Reach::Anywhere };
        // A join waits on a shared futex that holds the other thread's id.
        let awaited = (!is_private).then_some(value as i32);
        Wait { deadline_ns, awaited, ..Wait::reaching(State::FUTEX, [reach]) }
    }

    fn wait_on_any(&mut self, numbers: Vec<i32>, call: &Call, timeout: Timeout) -> Wait {
        let numbers = numbers.into_iter().take(MOST_WATCHED);
        let watched: Vec<_> = numbers.filter_map(|n| self.names.describe(self.pid, n)).collect();
        let timeout_ns = match timeout {
            Timeout::Milliseconds(argument) => {
                u64::try_from(call.arguments[argument] as i32).ok().map(|ms| ms * MILLISECOND_NS)
            }
            Timeout::Pointer(argument, unit) => self.duration_ns(call.arguments[argument], unit),
        };
        Wait { deadline_ns: timeout_ns.map(|ns| ns.saturating_add(self.after_ns)), ..any(&watched) }
    }

    fn duration_ns(&mut self, address: u64, unit_ns: u64) -> Option<u64> {
        let words = (address != 0).then(|| self.memory.words(address, 2))?;
        words.first()?.checked_mul(SECOND_NS)?.checked_add(words.get(1)?.checked_mul(unit_ns)?)
    }
}

fn within([start, length]: [u64; 2], address: u64) -> bool {
    address.wrapping_sub(start) < length
}

/// The descriptors below `count` in an `fd_set`.
fn members(set: Vec<u64>, count: usize) -> impl Iterator<Item = i32> {
    let has = move |bit: &usize| set.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1);
    (0..count).filter(has).map(|bit| bit as i32)
}

fn wait_on(descriptor: &Descriptor) -> Wait {
    let socket = |state, resource, other_end: Option<u64>| Wait {
        resource: Some(resource),
        sockets: 1,
        ..Wait::reaching(state, other_end.map(Reach::HolderOfTcp))
    };
    match *descriptor {
        Descriptor::Pipe(end) => {
            let other_end = PipeEnd { writes: !end.writes, ..end };
            Wait::reaching(State::PIPE, [Reach::HolderOfPipe(other_end)])
        }
        Descriptor::EventCounter => Wait::reaching(State::PIPE, [Reach::OwnProcess]),
        Descriptor::UnixSocket => Wait::reaching(State::UNIX_SOCKET, [Reach::HolderOfUnixSocket]),
        Descriptor::Tcp(_, None) => {
            Wait { sockets: 1, is_unsure: true, ..Wait::of(State::OUTBOUND) }
        }
        Descriptor::Tcp(_, Some(Tcp::Listening { port })) => {
            socket(State::INBOUND, local_port(port), None)
        }
        Descriptor::Tcp(_, Some(Tcp::Accepted { port, client })) => {
            socket(State::INBOUND, local_port(port), client)
        }
        Descriptor::Tcp(_, Some(Tcp::Outbound { peer, server })) => {
            socket(State::OUTBOUND, peer.to_string(), server)
        }
        // A file on storage is always ready, so only a FIFO or a device can be waited for.
        Descriptor::Path => Wait::reaching(State::PIPE, [Reach::Anywhere]),
        Descriptor::Plain(state) => Wait::of(state),
    }
}

/// The wait on several descriptors, as that on the one which says the most.
fn any(watched: &[Descriptor]) -> Wait {
    let is_accepted = |found: &_| matches!(found, Descriptor::Tcp(_, Some(Tcp::Accepted { .. })));
    // A server's own connections matter only while it has a client.
    let has_client = watched.iter().any(is_accepted);
    let rank = |wait: &Wait| match wait.state {
        State::GPU_DEVICE => 0,
        State::OUTBOUND if has_client && wait.resource.is_some() => 1,
        State::INBOUND => 2,
        State::OUTBOUND => 3 + u8::from(wait.resource.is_none()),
        State::TERMINAL | State::ASYNC_IO | State::CHILD => 5,
        State::PIPE | State::UNIX_SOCKET => 6,
        _ => 7,
    };
    let waits: Vec<_> = watched.iter().map(wait_on).collect();
    let Some(mut best) = waits.iter().min_by_key(|wait| rank(wait)).cloned() else {
        return Wait::of(State::TIMER);
    };
    best.sockets = waits.iter().map(|wait| wait.sockets).sum();
    best.is_unsure = waits.iter().any(|wait| wait.is_unsure);
    if matches!(best.state, State::PIPE | State::UNIX_SOCKET) {
        best.reach = waits.into_iter().flat_map(|wait| wait.reach).collect();
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_waits_for_its_own_connection_unless_it_is_a_server_without_a_client() {
        let tcp = |end| Descriptor::Tcp(1, Some(end));
        let own = tcp(Tcp::Outbound { peer: "10.0.0.2:443".parse().unwrap(), server: None });
        let mut watched = vec![Descriptor::EventCounter, own];
        let mut resource_with = |descriptor| {
            watched.push(descriptor);
            any(&watched).resource.unwrap()
        };
        assert_eq!(resource_with(Descriptor::UnixSocket), "10.0.0.2:443");
        assert_eq!(resource_with(tcp(Tcp::Listening { port: 80 })), "port 80");
        assert_eq!(resource_with(tcp(Tcp::Accepted { port: 80, client: None })), "10.0.0.2:443");
        assert_eq!(any(&[]).state, State::TIMER);
    }

    #[test]
    fn a_set_is_read_up_to_its_count() {
        assert_eq!(members(vec![0b1001, 0b110], 66).collect::<Vec<_>>(), [0, 3, 65]);
    }

    #[test]
    fn an_uninterruptible_wait_with_no_known_channel_is_storage() {
        assert_eq!(Wait::from_channel("0", 'D').state, State::FILE);
        assert_eq!(Wait::from_channel("mem_cgroup_handle_over_high", 'D').state, State::MEMORY);
        assert_eq!(Wait::from_channel("futex_do_wait", 'T').state, State::STOPPED);
    }
}
