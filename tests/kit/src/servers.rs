//! Real object stores on the loopback interface: one of each for a test process.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use crate::{skip, tools_folder};

/// Runs a server until our end of its input closes, however we end, and then removes its folder.
const GUARD: &str = r#"folder=$1; shift; "$@" & read -r _; kill -9 $!; wait; rm -rf "$folder""#;

pub struct Server {
    pub port: u16,
    pub folder: PathBuf,
    _guard: Child,
}

impl Server {
    /// Returns once a GET of `probe` has the status `ready`.
    pub fn start(name: &str, probe: (&str, &str), complete: impl Fn(&mut Command, u16)) -> Self {
        Self::start_with(name, probe, "", complete)
    }

    /// The same, with more `headers` in the probe.
    pub fn start_with(
        name: &str,
        (probe, ready): (&str, &str),
        headers: &str,
        complete: impl Fn(&mut Command, u16),
    ) -> Self {
        let port = free_port();
        let folder = env::temp_dir().join(format!("whyidle-{name}-{}-{port}", process::id()));
        fs::create_dir(&folder).unwrap();
        let mut command = bare("sh", &folder);
        command.args(["-c", GUARD, "sh"]).arg(&folder).process_group(0);
        complete(&mut command, port);
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        command.stderr(fs::File::create(folder.join("log")).unwrap());
        let server = Self { port, folder, _guard: command.spawn().unwrap() };
        let status_line = || -> std::io::Result<[u8; 12]> {
            let (mut stream, mut line) =
                (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, [0; 12]);
            write!(stream, "GET {probe} HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\n{headers}\r\n")?;
            stream.read_exact(&mut line).map(|()| line)
        };
        let started = Instant::now();
        while !status_line().is_ok_and(|line| line[9..].starts_with(ready.as_bytes())) {
            let log = || fs::read_to_string(server.folder.join("log"));
            assert!(started.elapsed().as_secs() < 90, "{name} did not start: {:?}", log());
            thread::sleep(Duration::from_millis(100));
        }
        server
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|free| free.local_addr()).unwrap().port()
}

/// A command that sees none of the user's keys or settings.
pub fn bare(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
    command.env("HOME", home).current_dir(home);
    command
}

pub fn installed(path: &str) -> Option<PathBuf> {
    let found = tools_folder().map(|tools| tools.join(path)).filter(|path| path.exists());
    if found.is_none() {
        skip(&format!("needs {path}; `cargo xtask setup` installs it"));
    }
    found
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub struct Minio(Server, PathBuf);

impl Minio {
    pub const KEY: &str = "dummy-key";
    pub const SECRET: &str = "dummy-secret";
    pub const BUCKET: &str = "evidence";

    /// `None` after a [`skip`].
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Minio> = OnceLock::new();
        let (program, client) = (installed("minio/bin/minio")?, installed("minio/bin/mc")?);
        Some(SHARED.get_or_init(|| {
            let server =
                Server::start("minio", ("/minio/health/cluster", "200"), |command, port| {
                    command.arg(&program).args(["server", "--quiet", "--address"]);
                    command.arg(format!("127.0.0.1:{port}")).arg("./data");
                    command.envs([
                        ("MINIO_ROOT_USER", Self::KEY),
                        ("MINIO_ROOT_PASSWORD", Self::SECRET),
                    ]);
                    let off = ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"];
                    command.envs(off.map(|name| (name, "off")));
                });
            let minio = Self(server, client);
            minio.mc(&["mb", &format!("minio/{}", Self::BUCKET)]);
            minio
        }))
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    /// Runs MinIO's own client, to which this server is `minio`.
    pub fn mc(&self, arguments: &[&str]) -> String {
        let host = format!("http://{}:{}@127.0.0.1:{}", Self::KEY, Self::SECRET, self.port());
        let mut command = bare(&self.1, &self.0.folder);
        succeed(command.env("MC_HOST_minio", host).env("MC_UPDATE", "off").args(arguments))
    }
}

/// Microsoft's emulator of Azure's blob service.
pub struct Azurite(Server);

const CREATE_CONTAINER: &str = r#"
const [, port, account, key, container] = process.argv;
const headers = { 'x-ms-date': new Date().toUTCString(), 'x-ms-version': '2021-08-06' };
const signed = ['PUT', ...Array(11).fill(''), ...Object.entries(headers).map(pair => pair.join(':')),
    `/${account}/${account}/${container}`, 'restype:container'].join('\n');
const hmac = require('crypto').createHmac('sha256', Buffer.from(key, 'base64'));
headers.authorization = `SharedKey ${account}:${hmac.update(signed).digest('base64')}`;
fetch(`http://127.0.0.1:${port}/${account}/${container}?restype=container`, { method: 'PUT', headers })
    .then(async reply => { if (!reply.ok) throw Error(await reply.text()) });
"#;

impl Azurite {
    pub const ACCOUNT: &str = "dummy";
    pub const KEY: &str = "ZHVtbXktc2VjcmV0";
    pub const CONTAINER: &str = "evidence";

    /// `None` after a [`skip`].
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Azurite> = OnceLock::new();
        let program = installed("azurite/node_modules/.bin/azurite-blob")?;
        Some(SHARED.get_or_init(|| {
            let server = Server::start("azurite", ("/", "4"), |command, port| {
                command.arg(&program).args([
                    "--blobHost",
                    "127.0.0.1",
                    "--blobPort",
                    &port.to_string(),
                ]);
                command.args(["--disableTelemetry", "--inMemoryPersistence", "--silent"]);
                command.env("AZURITE_ACCOUNTS", format!("{}:{}", Self::ACCOUNT, Self::KEY));
            });
            let mut create = bare("node", &server.folder);
            create.args(["-e", CREATE_CONTAINER, &server.port.to_string()]);
            succeed(create.args([Self::ACCOUNT, Self::KEY, Self::CONTAINER]));
            Self(server)
        }))
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }
}
