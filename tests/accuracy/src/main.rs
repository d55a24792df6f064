//! The command behind `cargo xtask accuracy`.

#[cfg(target_os = "linux")]
mod command;

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    command::main()
}

#[cfg(not(target_os = "linux"))]
fn main() {
    panic!("the accuracy benchmark needs Linux");
}
