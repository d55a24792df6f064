//! Starting, stopping, logs and systemd.

use std::io::{self, Write};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};
use nix::sys::wait::{WaitPidFlag, waitpid};
use serde_json::Value;

use crate::rig::{
    Agent, DUMMY_KEY, Rig, files_under, is_root, isolate_network, until, with_dead_bucket,
};

#[test]
fn it_outlives_sighup_and_stores_everything_when_stopped() {
    for signal in [SIGTERM, SIGINT] {
        let rig = Rig::new();
        let mut agent = Agent::sampling(&mut rig.agent(&[]));
        agent.signal(SIGHUP);
        agent.await_log("SIGHUP is ignored");
        agent.signal(SIGHUP);
        until("a repeat", || {
            agent.metric("whyidle_agent_dropped_log_lines_total", "") == Some(1.0)
        });
        assert!(!rig.has_stored_samples());
        agent.signal(signal);
        assert_eq!(agent.stop(signal), Some(0));
        assert!(rig.has_stored_samples());
        assert_eq!(agent.log().matches("SIGHUP").count(), 1);
        until("the NVML process to end", || !rig.is_nvml_loaded());
    }
}

#[test]
fn a_closed_or_stalled_stderr_does_not_stop_it() {
    for is_closed in [true, false] {
        let (rig, (reader, mut writer)) = (Rig::new(), io::pipe().unwrap());
        // SAFETY: the call takes plain numbers.
        let size = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
        writer.write_all(&vec![b'\n'; size as usize]).unwrap();
        let _reader = (!is_closed).then_some(reader);
        let mut command = rig.agent(&[]);
        let mut agent =
            Agent::with_stderr(command.env("WHYIDLE_UPLOAD_EVERY_SECONDS", "0.5"), writer);
        until("an upload", || rig.has_stored_samples());
        assert_eq!(agent.stop(SIGTERM), Some(0));
    }
}

#[test]
fn a_file_size_limit_fails_the_health_check_and_not_the_process() {
    let rig = Rig::new();
    let mut command = rig.agent(&[]);
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_FSIZE, 2048, 2048)?)) };
    let mut agent = Agent::spawn(&mut command);
    until("a failure", || agent.health().1["status"] == "failing");
    let (code, health) = agent.health();
    assert_eq!((code, &health["reasons"][0]["check"]), (503, &"spool".into()), "{health}");
    assert!(agent.metric("whyidle_agent_dropped_flushes_total", "").unwrap() > 0.0);
    assert_eq!(agent.metric("whyidle_agent_healthy", ""), Some(0.0));
    assert!(agent.stop(SIGTERM).is_some(), "a signal killed it");
}

#[test]
fn text_from_outside_stays_within_its_log_line() {
    let (rig, name) = (Rig::new(), "a\nERROR forged\x1b[2J\u{9b}\u{202e}");
    for format in ["text", "json"] {
        let mut command = rig.bare(&["--out", "data", "--listen", "off", "--host", name]);
        command.args(["--nvml-lib", name]).env("WHYIDLE_TRACE_MODE", "off");
        let mut agent = Agent::spawn(command.env("WHYIDLE_LOG_FORMAT", format));
        agent.await_log("WARN");
        assert_eq!(agent.stop(SIGTERM), Some(0));
        let log = agent.log();
        assert!(log.matches("forged").count() >= 2, "{log}");
        assert!(!log.contains(['\x1b', '\u{9b}', '\u{202e}']) && !log.contains("\nERROR"), "{log}");
        if format == "json" {
            let lines: Vec<Value> =
                log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            let started = lines.iter().find(|line| line["message"] == "started").unwrap();
            assert_eq!([&started["level"], &started["host"]], ["INFO", name]);
        }
    }
}

#[test]
fn an_unreachable_bucket_is_degraded_and_its_evidence_is_kept() {
    let rig = Rig::new();
    let mut command = rig.bare(&["--listen", "127.0.0.1:0", "--nvml-lib"]);
    command.arg(rig.simulator.nvml_path()).env("WHYIDLE_UPLOAD_EVERY_SECONDS", "0.5");
    let mut agent = Agent::sampling(with_dead_bucket(&mut command));
    until("a failed upload", || agent.metric("whyidle_agent_problem", "upload") == Some(1.0));
    let (code, health) = agent.health();
    assert_eq!((code, &health["status"]), (200, &"degraded".into()), "{health}");
    assert!(agent.metric("whyidle_agent_spool_bytes", "").unwrap() > 0.0);
    assert_eq!(agent.stop(SIGTERM), Some(1));
    assert!(agent.log().contains("What was not stored waits in"));
    assert!(
        files_under(&rig.path("spool")).iter().any(|file| file.metadata().unwrap().len() > 1000)
    );
    assert!(!agent.log().contains(DUMMY_KEY));
}

#[test]
fn without_privilege_it_is_degraded_or_refuses_as_configured() {
    if !is_root() {
        return;
    }
    let rig = Rig::new();
    let mut command = rig.as_nobody(&["--out", "data", "--listen", "127.0.0.1:0", "--nvml-lib"]);
    command.arg(rig.simulator.nvml_path());
    let agent = Agent::sampling(&mut command);
    until("the verdict", || agent.health().1["nvml"] == "sampling");
    let (code, health) = agent.health();
    assert_eq!(code, 200);
    assert_eq!([&health["source"], &health["reasons"][0]["check"]], ["proc", "tracing"]);

    let mut strict = Agent::spawn(command.env("WHYIDLE_TRACE_MODE", "ebpf"));
    assert_eq!(strict.exit_code(), Some(1));
    assert!(strict.log().contains("CAP_BPF"));
}

#[test]
fn an_address_that_was_asked_for_must_be_free() {
    let (rig, taken) = (Rig::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let mut agent =
        Agent::spawn(rig.agent(&["--listen", &address]).env("WHYIDLE_LOG_LEVEL", "error"));
    assert_eq!(agent.exit_code(), Some(1));
    assert!(agent.log().contains(&format!("ERROR cannot listen on {address}")));
    assert!(!rig.path("data").exists());
}

#[test]
fn the_default_port_passes_to_the_next_agent() {
    if !isolate_network() {
        return;
    }
    let rig = Rig::new();
    let start =
        |host| Agent::sampling(rig.agent(&["--host", host]).env_remove("WHYIDLE_HTTP_LISTEN"));
    let (mut old, new) = (start("old"), start("new"));
    assert_eq!(old.address(), "127.0.0.1:19410");
    assert!(new.log().contains("WARN no /healthz or /metrics until 127.0.0.1:19410"));
    assert_eq!(old.stop(SIGTERM), Some(0));
    assert_eq!(new.metric("whyidle_agent_info", "host=\"new\""), Some(1.0));
}

#[test]
fn a_stuck_loop_starves_the_watchdog_and_fails_the_health_check() {
    let rig = Rig::new();
    let name = rig.path("systemd").display().to_string();
    let systemd = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    systemd.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
    let hear = || {
        let mut bytes = [0; 1024];
        systemd
            .recv(&mut bytes)
            .ok()
            .map(|count| String::from_utf8_lossy(&bytes[..count]).into_owned())
    };
    let await_message = |text: &str| {
        until(text, || std::iter::from_fn(hear).any(|message| message.trim_end() == text));
    };
    let mut command = rig.agent(&[]);
    command.env("NOTIFY_SOCKET", format!("@{name}")).env("WATCHDOG_USEC", "1000000");
    let mut agent = Agent::spawn(&mut command);
    // The status comes first if NVML answers before the loop's first turn.
    let mut unheard = vec!["READY=1", "STATUS=GPUs: 1, source: nvml"];
    until(&unheard.join(" and "), || {
        for message in std::iter::from_fn(hear) {
            unheard.retain(|text| *text != message.trim_end());
        }
        unheard.is_empty()
    });
    await_message("WATCHDOG=1");

    // This stops the main thread alone, which runs the loop.
    let trace = |request| {
        // SAFETY: these requests take no pointers.
        assert_eq!(unsafe { libc::ptrace(request, agent.pid().as_raw(), 0usize, 0usize) }, 0);
    };
    trace(libc::PTRACE_SEIZE);
    trace(libc::PTRACE_INTERRUPT);
    waitpid(agent.pid(), Some(WaitPidFlag::__WALL)).unwrap();
    while hear().is_some() {}
    until("a failure", || agent.health().0 == 503);
    assert_eq!(agent.health().1["reasons"][0]["check"], "loop");
    assert_eq!(agent.metric("whyidle_gpu_power_watts", ""), None);
    assert_eq!(hear(), None);
    trace(libc::PTRACE_DETACH);

    await_message("WATCHDOG=1");
    until("a recovery", || agent.health().0 == 200);
    while hear().is_some() {}
    agent.signal(SIGTERM);
    await_message("STOPPING=1");
    assert_eq!(agent.exit_code(), Some(0));
}
