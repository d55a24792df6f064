//! What a wait in epoll stands for.
//!
//! The event that ends it says little: a loop that awaits a slow call is also woken by its timers
//! and its other sockets. So the loop is taken to await the kind of event that last led to real
//! work; if that was a reply, only while a call to the same peer is unanswered. The reply to any
//! other call that was made before that work, such as a long poll, is no event at all.

use whyidle_agent_ebpf::{Activity, Detail, EndedBy, State, Thread};

use crate::files::describe;
use crate::kernel::read;
use crate::maps::at;
use crate::sockets::{called_before, has_open_call};

/// Handling a tick or a heartbeat takes less than this.
const REAL_WORK_NS: u64 = 1_000_000;

#[inline(always)]
pub fn begin_wait(thread: &mut Thread, epoll: u64) {
    let event_loop = &mut thread.event_loop;
    event_loop.epoll = epoll;
    let has_worked = thread.since_ns > event_loop.resumed_ns + REAL_WORK_NS;
    if core::mem::take(&mut event_loop.has_woken) != 0 || has_worked {
        event_loop.awaited = event_loop.last_event;
        event_loop.worked_ns = event_loop.resumed_ns;
    }
    let awaited = &event_loop.awaited;
    if awaited.waker != 0
        || (awaited.state == State::OUTBOUND && has_open_call(thread.process, awaited))
    {
        thread.activity = *awaited;
    } else {
        thread.activity.state = State::EPOLL;
    }
    thread.activity.detail = Detail::EVENT_LOOP;
}

/// Settles what the wait was. False if the present event is not what it was for.
#[inline(never)]
pub fn end_wait(thread: &mut Thread, waker: u64) -> bool {
    let event = &mut thread.event_loop.last_event;
    *event = Activity::of(State::EPOLL);
    // An event is put on the ready list before the waiter is woken.
    let list = thread.event_loop.epoll + u64::from(at!(epoll_ready));
    let last: u64 = read(list, at!(list_last));
    let mut is_background = false;
    if last != list {
        let file = read(last - u64::from(at!(epoll_item_link)), at!(epoll_item_file));
        describe(file, event);
        is_background = event.state == State::OUTBOUND
            && !is_same_peer(event, &thread.event_loop.awaited)
            && called_before(
                read(read(file, at!(file_private)), at!(socket_sock)),
                thread.event_loop.worked_ns,
            );
    }
    let is_from_thread = event.state == State::PIPE || event.state == State::UNIX_SOCKET;
    event.waker = if is_from_thread { waker } else { 0 };
    thread.event_loop.is_resuming = 1;

    let wait = &mut thread.activity;
    if is_background {
        // To the loop's own work, this was no more than a tick.
        wait.ended_by = EndedBy::INTERRUPT;
        return false;
    }
    let is_aside = match wait.state {
        State::EPOLL => false,
        State::OUTBOUND => event.waker == 0 && !is_same_peer(event, wait),
        _ => wait.ended_by == EndedBy::INTERRUPT || wait.ended_by == EndedBy::SIGNAL,
    };
    if !is_aside {
        (wait.state, wait.resource) = (event.state, event.resource);
        (wait.port, wait.waker) = (event.port, 0);
    }
    !is_aside
}

/// The last word of an address is all of an IPv4 one.
#[inline(always)]
fn is_same_peer(one: &Activity, other: &Activity) -> bool {
    (one.resource[3], one.port) == (other.resource[3], other.port)
}

#[inline(always)]
pub fn resume(thread: &mut Thread, now_ns: u64) {
    if thread.event_loop.is_resuming != 0 {
        thread.event_loop.is_resuming = 0;
        thread.event_loop.resumed_ns = now_ns;
    }
}
