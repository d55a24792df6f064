//! Follows questions and answers on TCP sockets: requests that a server reads, and calls that it makes.
//!
//! These tracepoints are on every supported kernel. `sock_send_length` and `sock_recv_length` came
//! with 6.3, and also fire for sockets that do not matter here.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::BtfTracePointContext;
use whyidle_agent_ebpf::{ABSENT, Activity, State, Thread, Traffic};

use crate::files::describe_socket;
use crate::kernel::{SERVING_SOFTIRQ, Task, current_tid, now_ns, read};
use crate::maps::{at, send};
use crate::threads::traced;

const IPPROTO_TCP: u16 = 6;
const SYN_SENT: u32 = 2;
const FIN_WAIT1: u32 = 4;
const CLOSE: u32 = 7;
const LAST_ACK: u32 = 9;
const LISTEN: u32 = 10;

/// A call this soon after a request was read, or after another such call, serves that request.
const RIGHT_AFTER_NS: u64 = 50_000_000;
/// Parts of a streamed answer are reported no more often than the first, and belong together if
/// they are no further apart than the second.
const PART_GAPS_NS: core::ops::Range<u64> = 20_000_000..500_000_000;
/// An answer this quick may be only the headers of a stream, whose next part can take much longer.
const HEADERS_NS: u64 = 10_000_000;
const FIRST_PART_NS: u64 = 120_000_000_000;

#[derive(Clone, Copy)]
struct Exchange {
    /// Its `at_ns` is that of the last step that was reported.
    traffic: Traffic,
    /// Its key in [`OPEN_CALLS`], or 0.
    counted_as: u64,
    is_open: u16,
    /// 1 for a request that was answered at once, and not since.
    has_only_headers: u16,
    /// A call that serves no request is not reported: a data loader makes thousands.
    is_reported: u32,
}

/// By the socket's address.
#[map]
static EXCHANGES: LruHashMap<u64, Exchange> = LruHashMap::with_max_entries(1, 0);

/// By process: the socket of its latest request, and when that last made progress.
#[map]
static LATEST_REQUESTS: LruHashMap<u64, [u64; 2]> = LruHashMap::with_max_entries(1, 0);

/// By process and peer: the unanswered calls of event loops.
#[map]
static OPEN_CALLS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1, 0);

#[map]
static LISTENING_PORTS: LruHashMap<u32, u32> = LruHashMap::with_max_entries(1, 0);

/// Fires after each read of data.
#[btf_tracepoint(function = "tcp_rcv_space_adjust")]
pub fn tcp_rcv_space_adjust(context: BtfTracePointContext) -> i32 {
    if let Some(thread) = traced(current_tid()) {
        pass(thread, context.arg(0), State::INBOUND);
    }
    0
}

#[btf_tracepoint(function = "net_dev_queue")]
pub fn net_dev_queue(context: BtfTracePointContext) -> i32 {
    let Some(thread) = traced(current_tid()) else { return 0 };
    let packet: u64 = context.arg(0);
    // TCP keeps all its payload in pages, so a bare acknowledgement has none.
    if read::<u32>(packet, at!(packet_paged_bytes)) == 0 {
        return 0;
    }
    let socket: u64 = read(packet, at!(packet_sock));
    // A soft interrupt sends anyone's packets.
    let is_own = Task::current().preempt_count() & SERVING_SOFTIRQ == 0;
    if is_own && read::<u16>(socket, at!(sock_protocol)) == IPPROTO_TCP {
        pass(thread, socket, State::OUTBOUND);
    }
    0
}

#[btf_tracepoint(function = "inet_sock_set_state")]
pub fn inet_sock_set_state(context: BtfTracePointContext) -> i32 {
    let (socket, state) = (context.arg::<u64>(0), context.arg::<u64>(2) as u32);
    if matches!(state, FIN_WAIT1 | LAST_ACK | CLOSE) {
        if let Some(exchange) = exchange_on(socket) {
            end(exchange, now_ns(), Traffic::CLOSED);
            let _ = EXCHANGES.remove(socket);
        }
    } else if matches!(state, LISTEN | SYN_SENT)
        && let Some(thread) = traced(current_tid())
    {
        let mut far = Activity::of(State::KERNEL);
        describe_socket(socket, &mut far);
        if state == LISTEN {
            far.port = read(socket, at!(sock_local_port));
            far.state = State::INBOUND;
            let _ = LISTENING_PORTS.insert(u32::from(far.port), 1, 0);
        } else if LISTENING_PORTS.get_ptr(u32::from(far.port)).is_some() && is_local(socket, &far) {
            send(&traffic(thread, socket, &far, Traffic::CONNECTED));
        }
        begin(
            thread,
            socket,
            &far,
            if state == LISTEN { Traffic::LISTENED } else { Traffic::BEGAN },
        );
    }
    0
}

#[inline(always)]
pub fn has_open_call(process: u64, peer: &Activity) -> bool {
    // SAFETY: entries are preallocated plain numbers.
    unsafe { OPEN_CALLS.get(call_key(process, peer)) }.is_some_and(|count| *count != 0)
}

#[inline(always)]
pub fn called_before(socket: u64, ns: u64) -> bool {
    exchange_on(socket).is_some_and(|call| call.is_open != 0 && call.traffic.at_ns < ns)
}

/// Data passes in the direction that is a question on sockets of the kind `asks_on`.
#[inline(always)]
fn pass(thread: &Thread, socket: u64, asks_on: State) {
    let mut far = Activity::of(State::KERNEL);
    describe_socket(socket, &mut far);
    let known = exchange_on(socket);
    if far.state == asks_on {
        if known.is_none_or(|exchange| exchange.is_open == 0) {
            begin(thread, socket, &far, Traffic::BEGAN);
        }
        if far.state == State::INBOUND {
            let _ = LATEST_REQUESTS.insert(thread.process, [socket, now_ns()], 0);
        }
    } else if let Some(exchange) = known {
        let now_ns = now_ns();
        if exchange.traffic.request != 0 {
            let _ = LATEST_REQUESTS.insert(thread.process, [exchange.traffic.request, now_ns], 0);
        }
        if exchange.is_open == 0 {
            return go_on(exchange, now_ns);
        }
        let is_prompt = now_ns < exchange.traffic.at_ns + HEADERS_NS;
        exchange.has_only_headers = u16::from(is_prompt && far.state == State::INBOUND);
        end(exchange, now_ns, Traffic::ANSWERED);
    }
}

#[inline(always)]
fn begin(thread: &Thread, socket: u64, far: &Activity, change: u32) {
    let traffic = traffic(thread, socket, far, change);
    let mut exchange =
        Exchange { traffic, counted_as: 0, is_open: 1, has_only_headers: 0, is_reported: 1 };
    if far.state == State::OUTBOUND {
        exchange.traffic.request = request_in_hand(thread.process, traffic.at_ns);
        exchange.is_reported = u32::from(exchange.traffic.request != 0);
        if thread.event_loop.resumed_ns != 0 {
            exchange.counted_as = call_key(thread.process, far);
            count_call(exchange.counted_as, 1);
        }
    }
    let exchange = &exchange;
    let _ = EXCHANGES.insert(socket, exchange, 0);
    report(exchange);
}

#[inline(always)]
fn end(exchange: &mut Exchange, now_ns: u64, change: u32) {
    if core::mem::take(&mut exchange.is_open) == 0 {
        return;
    }
    if exchange.counted_as != 0 {
        count_call(exchange.counted_as, -1);
    }
    (exchange.traffic.change, exchange.traffic.at_ns) = (change, now_ns);
    report(exchange);
}

#[inline(always)]
fn go_on(exchange: &mut Exchange, now_ns: u64) {
    let traffic = &mut exchange.traffic;
    let gap_ns = now_ns.wrapping_sub(traffic.at_ns);
    if gap_ns < PART_GAPS_NS.start {
        return;
    }
    (traffic.change, traffic.since_ns, traffic.at_ns) = (Traffic::WENT_ON, traffic.at_ns, now_ns);
    let is_first_part = core::mem::take(&mut exchange.has_only_headers) != 0;
    if gap_ns < if is_first_part { FIRST_PART_NS } else { PART_GAPS_NS.end } {
        report(exchange);
    }
}

/// A connection within the host comes from the address that it goes to.
#[inline(always)]
fn is_local(socket: u64, far: &Activity) -> bool {
    if far.resource[2] == 0xffff_u32.to_be() || at!(sock_own_v6) == ABSENT {
        return far.resource[3] == read::<u32>(socket, at!(sock_own_v4));
    }
    let own: [u32; 4] = read(socket, at!(sock_own_v6));
    (own[2], own[3]) == (far.resource[2], far.resource[3])
}

/// The socket of the unanswered request that the process has just worked on, or 0.
#[inline(always)]
fn request_in_hand(process: u64, now_ns: u64) -> u64 {
    // SAFETY: entries are preallocated plain numbers.
    let Some(&[socket, at_ns]) = (unsafe { LATEST_REQUESTS.get(process) }) else { return 0 };
    let is_open = || {
        exchange_on(socket).is_some_and(|request| request.is_open | request.has_only_headers != 0)
    };
    if now_ns < at_ns + RIGHT_AFTER_NS && is_open() { socket } else { 0 }
}

#[inline(always)]
fn traffic(thread: &Thread, socket: u64, far: &Activity, change: u32) -> Traffic {
    let (thread, address, port) = (thread.id, far.resource, far.port.into());
    Traffic { socket, request: 0, thread, at_ns: now_ns(), since_ns: 0, address, port, change }
}

#[inline(always)]
fn report(exchange: &Exchange) {
    if exchange.is_reported != 0 {
        send(&exchange.traffic);
    }
}

#[inline(always)]
fn exchange_on(socket: u64) -> Option<&'static mut Exchange> {
    // SAFETY: entries are preallocated plain numbers, and the socket's lock orders their writers.
    EXCHANGES.get_ptr_mut(socket).map(|exchange| unsafe { &mut *exchange })
}

#[inline(always)]
fn call_key(process: u64, peer: &Activity) -> u64 {
    let peer = (u64::from(peer.resource[3]) << 16) | u64::from(peer.port);
    process ^ peer.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn count_call(key: u64, change: i64) {
    match OPEN_CALLS.get_ptr_mut(key) {
        // SAFETY: the entry is preallocated. Two CPUs at once can lose a count, and a loop's
        // time-outs are then named wrongly.
        Some(count) => unsafe { *count = (*count).saturating_add_signed(change) },
        None => _ = OPEN_CALLS.insert(key, change.max(0) as u64, 0),
    }
}
