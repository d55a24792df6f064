//! Finds offsets in the running kernel's type information.

use btf_rs::{Btf, BtfType, Struct, Type};
use whyidle_agent_ebpf::{ABSENT, Field, Layout};

use super::Error;
use super::tailor::{Cast, Shortcuts};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";
const POINTER_BYTES: u32 = 8;
/// The verifier cannot tell when one of these is misread, and io_uring has reordered them.
const CHANGED_ARGUMENTS: [(&str, usize, Argument); 2] =
    [("io_uring_file_get", 1, Argument::Number), ("io_uring_complete", 1, Argument::Pointer)];

#[derive(Debug, PartialEq)]
enum Argument {
    Number,
    Pointer,
}

pub struct KernelTypes(Btf);

/// Where a member is, from the start of what holds it.
struct Place {
    bits: u32,
    is_bit_field: bool,
    inner: Type,
}

impl Place {
    fn at(bits: u32, inner: Type) -> Self {
        Self { bits, is_bit_field: false, inner }
    }
}

impl KernelTypes {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        Btf::from_bytes(bytes)
            .map(Self)
            .map_err(|error| Error::Unsupported(format!("{PATH}: {error}")))
    }

    pub fn layout(&self) -> Result<Layout, Error> {
        Layout::resolve(|field: &Field| {
            match field.paths.iter().find_map(|path| self.place(path)) {
                Some(place) if field.bit => Ok(place.bits),
                // A plain read of it would take in its neighbours.
                Some(place) if place.is_bit_field => Err(Error::Unsupported(format!(
                    "its BTF has {} as a bit field",
                    field.paths[0]
                ))),
                Some(place) => Ok(place.bits / 8),
                None if field.required => Err(missing(field.paths[0])),
                None => Ok(ABSENT),
            }
        })
    }

    /// The distance between two per-CPU variables. Some kernels keep the count in `pcpu_hot`.
    pub fn run_queue_to_preempt_count(&self, layout: &Layout) -> Result<i64, Error> {
        if layout.task_preempt_count != ABSENT {
            return Ok(0);
        }
        let in_struct =
            || Some(self.per_cpu("pcpu_hot")? + self.place("pcpu_hot.preempt_count")?.bits / 8);
        let count = self.per_cpu("__preempt_count").or_else(in_struct);
        let (count, queue) =
            count.zip(self.per_cpu("runqueues")).ok_or_else(|| missing("per-CPU variables"))?;
        Ok(i64::from(count) - i64::from(queue))
    }

    /// Kernels that count nested `local_interrupt_disable` calls keep that count where the others
    /// have their interrupt bits.
    pub fn hardirq_mask(&self) -> u32 {
        let has_moved = self.named("local_interrupt_disable_state").next().is_some();
        if has_moved { 0x7f00_0000 } else { 0x00ff_0000 }
    }

    pub fn shortcuts(&self) -> Shortcuts {
        let id = |name, fits: fn(&Type) -> bool| {
            let mut ids = self.0.resolve_ids_by_name(name).ok()?.into_iter();
            ids.find(|id| self.0.resolve_type_by_id(*id).is_ok_and(|found| fits(&found)))
        };
        let function = id("bpf_rdonly_cast", |found| matches!(found, Type::Func(_)));
        let word_type = id("timespec64", |found| matches!(found, Type::Struct(_)));
        Shortcuts {
            // Before Linux 6.1 and this allocator, a program inside the scheduler cannot safely allocate.
            is_sparse: self.named("bpf_mem_alloc").next().is_some(),
            cast: function.zip(word_type).map(|(function, word_type)| Cast { function, word_type }),
        }
    }

    /// One whose arguments are not those that its program reads counts as missing.
    pub fn has_tracepoint(&self, name: &str) -> bool {
        let Some(arguments) = self.arguments(name) else { return false };
        let mut read = CHANGED_ARGUMENTS.iter().filter(|(tracepoint, ..)| *tracepoint == name);
        read.all(|(_, index, kind)| arguments.get(*index) == Some(kind))
    }

    fn arguments(&self, tracepoint: &str) -> Option<Vec<Argument>> {
        let name = self.named(&format!("btf_trace_{tracepoint}")).next()?;
        let prototype =
            self.0.chained_type_iter(name.as_btf_type()?).find_map(|found| match found {
                Type::FuncProto(prototype) => Some(prototype),
                _ => None,
            })?;
        // The first is the tracepoint's own.
        let arguments =
            prototype.parameters.iter().skip(1).map(|found| match self.type_of(found) {
                Some(Type::Ptr(_)) => Argument::Pointer,
                _ => Argument::Number,
            });
        Some(arguments.collect())
    }

    fn per_cpu(&self, name: &str) -> Option<u32> {
        let ids = self.0.resolve_ids_by_name(name).ok()?;
        self.named(".data..percpu").find_map(|section| {
            let Type::Datasec(section) = section else { return None };
            let mut variables = section.variables.iter();
            let found = variables.find(|var| var.get_type_id().is_some_and(|id| ids.contains(&id)));
            Some(found?.offset())
        })
    }

    fn named(&self, name: &str) -> impl Iterator<Item = Type> {
        self.0.resolve_types_by_name(name).unwrap_or_default().into_iter()
    }

    /// Drivers reuse the names of core structures, so each of that name is tried.
    fn place(&self, path: &str) -> Option<Place> {
        let (root, steps) = path.split_once('.')?;
        self.named(root).find_map(|root| {
            steps.split('.').try_fold(Place::at(0, root), |outer, step| {
                let place = self.step(&outer.inner, step)?;
                Some(Place { bits: outer.bits.checked_add(place.bits)?, ..place })
            })
        })
    }

    fn step(&self, outer: &Type, step: &str) -> Option<Place> {
        match outer {
            Type::Struct(outer) | Type::Union(outer) => self.member(outer, step),
            Type::Array(array) => {
                let element = self.type_of(array)?;
                let bytes = match &element {
                    Type::Struct(element) | Type::Union(element) => element.size() as u32,
                    Type::Int(element) => element.size() as u32,
                    Type::Ptr(_) => POINTER_BYTES,
                    _ => return None,
                };
                Some(Place::at(step.parse::<u32>().ok()? * bytes * 8, element))
            }
            _ => None,
        }
    }

    /// Looks inside anonymous structures and unions too, as C does.
    fn member(&self, outer: &Struct, name: &str) -> Option<Place> {
        outer.members.iter().find_map(|member| {
            let place = match self.0.resolve_name(member).unwrap_or_default().as_str() {
                "" => self.step(&self.type_of(member)?, name)?,
                found if found == name => Place::at(0, self.type_of(member)?),
                _ => return None,
            };
            let is_bit_field =
                place.is_bit_field || member.bitfield_size().is_some_and(|size| size > 0);
            Some(Place { bits: member.bit_offset() + place.bits, is_bit_field, ..place })
        })
    }

    /// The type behind any typedefs and qualifiers.
    fn type_of(&self, item: &dyn BtfType) -> Option<Type> {
        self.0.chained_type_iter(item).find(|found| {
            !matches!(
                found,
                Type::Typedef(_)
                    | Type::Const(_)
                    | Type::Volatile(_)
                    | Type::Restrict(_)
                    | Type::TypeTag(_)
            )
        })
    }
}

fn missing(what: &str) -> Error {
    Error::Unsupported(format!("its BTF has no {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The types of a kernel with `io_uring_complete(void *ring, SECOND)`.
    fn kernel_with(second: u32) -> KernelTypes {
        let names = b"\0int\0btf_trace_io_uring_complete\0";
        // From id 1: int, void *, the prototype, a pointer to that, and the pointer's name.
        let types: [&[u32]; 5] = [
            &[1, 1 << 24, 4, 32],
            &[0, 2 << 24, 0],
            &[0, 13 << 24 | 3, 0, 0, 2, 0, 2, 0, second],
            &[0, 2 << 24, 3],
            &[5, 8 << 24, 4],
        ];
        let bytes = 4 * types.concat().len() as u32;
        let words = [vec![0x1_eb9f, 24, 0, bytes, bytes, names.len() as u32], types.concat()];
        KernelTypes::parse(&[bytemuck::cast_slice(&words.concat()), &names[..]].concat()).unwrap()
    }

    #[test]
    fn fault_22_a_tracepoint_with_other_arguments_is_left_out() {
        assert!(kernel_with(2).has_tracepoint("io_uring_complete"));
        assert!(!kernel_with(1).has_tracepoint("io_uring_complete"));
        assert!(!kernel_with(2).has_tracepoint("io_uring_file_get"));
    }
}
