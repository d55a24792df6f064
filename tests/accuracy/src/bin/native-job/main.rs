//! The scenarios' native program. The harness passes its set-up in the environment.

#[cfg(target_os = "linux")]
mod job;

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    job::main()
}

#[cfg(not(target_os = "linux"))]
fn main() {
    panic!("the accuracy benchmark needs Linux");
}
