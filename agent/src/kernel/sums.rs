//! Drains the kernel's two tables of sums: the seats, which the agent maps into its memory, and the hash map behind them.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use aya::maps::MapData;
use whyidle_agent_ebpf::{SEATS, Seat, Sum};

use super::batch;

type Words = [AtomicU64; size_of::<Seat>() / size_of::<u64>()];
type Seats = [Words; SEATS];

pub struct Sums {
    seats: NonNull<Seats>,
    /// The CUDA probes, which load later, name the map by this descriptor.
    _seats_map: MapData,
    overflow: MapData,
}

// SAFETY: the mapping belongs to this value, and is only reached through atomics.
unsafe impl Send for Sums {}
// SAFETY: as above.
unsafe impl Sync for Sums {}

impl Sums {
    pub fn new(seats: MapData, overflow: MapData) -> Result<Self> {
        let (access, file) = (libc::PROT_READ | libc::PROT_WRITE, seats.fd().as_fd().as_raw_fd());
        // SAFETY: a new mapping overlaps nothing, and the kernel refuses one that is larger than the map.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), size_of::<Seats>(), access, libc::MAP_SHARED, file, 0)
        };
        ensure!(start != libc::MAP_FAILED, io::Error::last_os_error());
        Ok(Self {
            seats: NonNull::new(start.cast()).ok_or_else(io::Error::last_os_error)?,
            _seats_map: seats,
            overflow,
        })
    }

    /// Removes and returns the hash map's, of every window up to `last_window`. A key can have a seat as well.
    pub fn take_unseated(&mut self, last_window: u64) -> Vec<Sum> {
        let all = batch::entries::<u64, Sum>(&self.overflow);
        let (digests, mut sums): (Vec<_>, Vec<_>) =
            all.filter(|(_, sum)| sum.key.window <= last_window).unzip();
        sums.truncate(batch::delete(&self.overflow, &digests));
        sums
    }

    /// The same for the seats.
    pub fn take_seated(&mut self, last_window: u64) -> impl Iterator<Item = Sum> {
        // SAFETY: the mapping lasts as long as `self`, and any bits are valid in it.
        let seats = unsafe { self.seats.as_ref() };
        seats.iter().filter_map(move |seat| vacate(seat, last_window))
    }
}

impl Drop for Sums {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it.
        unsafe { libc::munmap(self.seats.as_ptr().cast(), size_of::<Seats>()) };
    }
}

fn vacate(words: &Words, last_window: u64) -> Option<Sum> {
    if words[0].load(Ordering::Acquire) == 0 {
        return None;
    }
    let Seat { digest, sum } =
        bytemuck::cast(words.each_ref().map(|word| word.load(Ordering::Relaxed)));
    // A seat that has only just been taken may still show the sum before.
    let is_closed = sum.key.window <= last_window && sum.key.digest() == digest;
    is_closed.then(|| words[0].store(0, Ordering::Release)).map(|()| sum)
}

#[cfg(test)]
mod tests {
    use whyidle_agent_ebpf::{Activity, State, SumKey};

    use super::*;

    fn seat(digest: u64, key: SumKey) -> Words {
        bytemuck::cast::<_, [u64; _]>(Seat { digest, sum: Sum { key, amount: 9 } })
            .map(AtomicU64::new)
    }

    #[test]
    fn a_seat_is_vacated_once_and_only_when_whole_and_closed() {
        let key = SumKey { thread: 1, window: 5, activity: Activity::of(State::PIPE) };
        let whole = seat(key.digest(), key);
        assert!(vacate(&whole, 4).is_none());
        assert_eq!(vacate(&whole, 5).map(|sum| (sum.key, sum.amount)), Some((key, 9)));
        assert!(vacate(&whole, 5).is_none());
        let half_filled = seat(SumKey { window: 7, ..key }.digest(), key);
        assert!(vacate(&half_filled, 5).is_none());
    }

    #[test]
    fn keys_that_are_alike_have_digests_of_their_own_and_spread_over_the_seats() {
        let key = |n: u64| SumKey {
            thread: 4000 + n % 64,
            window: 900 + n / 64 % 4,
            activity: Activity {
                resource: [0, 0, 0, ((n / 256 % 8) as u32).to_be()],
                step: (n / 2048) as u8,
                ..Activity::of(State::OUTBOUND)
            },
        };
        let digests: std::collections::HashSet<_> =
            (0..SEATS as u64).map(|n| key(n).digest()).collect();
        let seats: std::collections::HashSet<_> =
            digests.iter().map(|digest| Seat::of(*digest)).collect();
        assert_eq!(digests.len(), SEATS);
        // Chance would fill 63%.
        assert!(seats.len() > SEATS * 6 / 10, "{}", seats.len());
    }
}
