//! A folder and a process group that do not outlive this process, even if it is killed.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, TcpListener, UdpSocket},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

/// Waits for its input to close, which the kernel sees to when we die, and then cleans up.
const JANITOR: &str = r#"read -r _; kill -s KILL -- "-$1"; rm -rf "$2" 2>/dev/null || { sleep 1; rm -rf "$2"; }"#;

pub struct Sandbox {
    folder: PathBuf,
    /// Leads the process group, so that the group's id cannot be reused while the janitor holds it.
    anchor: Child,
    janitor: Child,
    daemons: Mutex<Vec<Child>>,
    reservations: Mutex<Vec<UdpSocket>>,
    is_single_threaded: bool,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("ballast-sandbox-")
            .permissions(private)
            .tempdir()?
            .keep()
            .canonicalize()?;
        let quiet =
            |command: &mut Command| command.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn();
        let anchor = quiet(Command::new("sleep").arg("2147483647").stdin(Stdio::null()))?;
        let janitor = quiet(
            Command::new("sh")
                .args(["-c", JANITOR, "janitor", &anchor.id().to_string()])
                .arg(&folder)
                .stdin(Stdio::piped()),
        )?;
        Ok(Self {
            folder,
            anchor,
            janitor,
            daemons: Mutex::default(),
            reservations: Mutex::default(),
            is_single_threaded: false,
        })
    }

    /// A sandbox whose Go programs use one thread each. That takes less processor time when many run at once.
    pub(crate) fn single_threaded() -> Result<Self> {
        let mut sandbox = Self::new()?;
        sandbox.is_single_threaded = true;
        Ok(sandbox)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
        fs::write(&path, content)?;
        Ok(path)
    }

    /// A command in the sandbox's group and folder. Of our environment it gets only PATH.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", &self.folder).env("TMPDIR", &self.folder).env("GIT_CONFIG_NOSYSTEM", "1");
        // Go programs spend much of a short life collecting garbage.
        command.env("GOGC", "400").env("GOMEMLIMIT", "4GiB");
        command.envs(self.is_single_threaded.then_some(("GOMAXPROCS", "1")));
        command.current_dir(&self.folder).stdin(Stdio::null()).process_group(self.anchor.id().cast_signed());
        command
    }

    /// Starts a command with its output in `<name>.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Child> {
        let log = File::options().create(true).append(true).open(self.log_path(name))?;
        command.stdout(log.try_clone()?).stderr(log).spawn().with_context(|| format!("cannot start {name}"))
    }

    /// Starts a command that runs for as long as the sandbox.
    pub fn daemon(&self, name: &str, command: &mut Command) -> Result<()> {
        let child = self.spawn(name, command)?;
        self.daemons.lock().unwrap_or_else(PoisonError::into_inner).push(child);
        Ok(())
    }

    /// Kills every process of the sandbox, and waits for its daemons to end. The files stay.
    pub(crate) fn kill_processes(&self) {
        // It fails only if none is left.
        let _ = kill_process_group(Pid::from_child(&self.anchor), Signal::KILL);
        self.daemons.lock().unwrap_or_else(PoisonError::into_inner).iter_mut().for_each(|child| drop(child.wait()));
    }

    pub fn log_path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.log"))
    }

    pub fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path(name)).unwrap_or_default()).into()
    }

    /// A loopback port for a child to listen on. It is below the range that clients are given, and
    /// holding the UDP port of the same number keeps every other sandbox off it.
    pub fn port(&self) -> Result<u16> {
        let first = u16::try_from(getrandom::u32().unwrap_or_default() % 9000)? + 20_000;
        let reserve = |port| {
            let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| (port, reservation))
        };
        let (port, reservation) = (first..30_000).find_map(reserve).context("no free port")?;
        self.reservations.lock().unwrap_or_else(PoisonError::into_inner).push(reservation);
        Ok(port)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the janitor's input first. Nothing is left to do about a failure.
        let _ = self.janitor.wait();
        let daemons = self.daemons.get_mut().unwrap_or_else(PoisonError::into_inner);
        daemons.iter_mut().chain([&mut self.anchor]).for_each(|child| drop(child.wait()));
    }
}

/// Runs a command to its end and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let arguments: Vec<_> = command.get_args().collect();
    ensure!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}
