//! Kubernetes without a cluster. For this file's name, `--test kubernetes` also builds the
//! `whyidle-agent` that the root package's tests of that name run.

#![cfg(target_os = "linux")]

use std::cell::OnceCell;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixListener;
use std::process::Command;

use serde_json::json;
use whyidle_gpu_sim::{Config, Simulator};
use whyidle_testkit::agent::Agent;

#[test]
fn the_agent_samples_and_stops_while_both_servers_hang() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let simulator = Simulator::install(&path("driver"), &Config::default()).unwrap();
    let kubelet = UnixListener::bind(path("kubelet.sock")).unwrap();
    let api = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let server = format!("http://{}", api.local_addr().unwrap());
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "users": [{"name": "test", "user": {}}],
    });
    fs::write(path("kubeconfig"), kubeconfig.to_string()).unwrap();
    let config = format!(
        "trace.mode = 'off'\ndocker.enabled = false\nslurm.enabled = false\n[kubernetes]\n\
         kubeconfig = {:?}\nkubelet_socket = {:?}\npod_logs_dir = {:?}",
        path("kubeconfig"),
        path("kubelet.sock"),
        path("pods")
    );
    fs::write(path("agent.toml"), config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_whyidle-agent"));
    command.env_clear().current_dir(&folder).arg("--nvml-lib").arg(simulator.nvml_path());
    command.args("--out data --spool spool --config agent.toml --listen 127.0.0.1:0".split(' '));
    let agent = Agent::spawn(&mut command, &path("log"));

    kubelet.set_nonblocking(true).and(api.set_nonblocking(true)).unwrap();
    let calls = (OnceCell::new(), OnceCell::new());
    agent.wait_until("a call to each", |_| {
        let _ = kubelet.accept().map(|call| calls.0.set(call));
        let _ = api.accept().map(|call| calls.1.set(call));
        calls.0.get().is_some() && calls.1.get().is_some()
    });
    agent.wait_for(r#"whyidle_agent_nvml_state state="sampling""#, |is| is == 1.0);
    agent.stop();
    assert!(path("data/v1/recordings").exists());
}
