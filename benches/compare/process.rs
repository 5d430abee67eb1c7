//! A pinned child process, and what it and its own children use.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::signal::{Signal, kill},
    time::clock_getcpuclockid,
    unistd::Pid,
};
use tokio::net::TcpStream;

const THIS_THREAD: Pid = Pid::from_raw(0);
const PATIENCE: Duration = Duration::from_secs(60);

pub fn allowed_cores() -> Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true)).collect())
}

/// Pins this thread, and with it every thread and process that it goes on to start.
pub fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    Ok(sched_setaffinity(THIS_THREAD, &set)?)
}

/// Killed, with its children, when dropped.
pub struct Process {
    child: Child,
    name: String,
    stderr: PathBuf,
    pub started: Instant,
}

impl Process {
    /// Its output goes to `logs` with the extensions `out` and `err`.
    pub fn spawn(mut command: Command, cores: &[usize], logs: &Path) -> Result<Self> {
        let (name, stderr) = (command.get_program().display().to_string(), logs.with_extension("err"));
        command.stdin(Stdio::null()).stdout(File::create(logs.with_extension("out"))?).stderr(File::create(&stderr)?);
        let own_cores = allowed_cores()?;
        pin(cores)?;
        let started = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot start {name}"));
        let process = child.map(|child| Self { child, name, stderr, started });
        pin(&own_cores)?;
        process
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap_or_default()
    }

    /// Polls until `look` finds something, for as long as the process lives.
    pub async fn wait_for<T>(&mut self, what: &str, look: impl AsyncFn(&Self) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let waiting = self.child.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(waiting, "{} never reached: {what}\n{}", self.name, self.stderr());
            if let Some(found) = look(self).await {
                return Ok(found);
            }
            tokio::time::sleep(Duration::from_micros(200)).await;
        }
    }

    pub async fn wait_for_listener(&mut self, address: SocketAddr) -> Result<()> {
        self.wait_for("listening", async |_| TcpStream::connect(address).await.ok().map(drop)).await
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// Asks it to end, and waits until it has.
    pub async fn stop(mut self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        let deadline = Instant::now() + PATIENCE;
        while self.child.try_wait()?.is_none() {
            ensure!(Instant::now() < deadline, "{} does not stop\n{}", self.name, self.stderr());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    /// User and system time. A process's clock counts its threads that have ended, too.
    pub fn cpu_time(&self) -> Result<Duration> {
        self.family().into_iter().map(|pid| Ok(Duration::from(clock_getcpuclockid(pid)?.now()?))).sum()
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.status_mib("VmRSS:")
    }

    pub fn peak_resident_mib(&self) -> Result<f64> {
        self.status_mib("VmHWM:")
    }

    fn status_mib(&self, field: &str) -> Result<f64> {
        let of_one = |pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
            let line = status.lines().find_map(|line| line.strip_prefix(field));
            let kib = line.with_context(|| format!("{} has ended\n{}", self.name, self.stderr()))?;
            Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
        };
        self.family().into_iter().map(of_one).sum()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.id().cast_signed())
    }

    /// The process, then its children: nginx does its work in one.
    fn family(&self) -> Vec<Pid> {
        let parent = format!("\nPPid:\t{}\n", self.id());
        let is_child = |pid: &Pid| fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|s| s.contains(&parent));
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
        [self.pid()].into_iter().chain(all.filter(is_child)).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The id of a process that has been waited for may be someone else's by now.
        if matches!(self.child.try_wait(), Ok(None)) {
            for pid in self.family() {
                let _ = kill(pid, Signal::SIGKILL);
            }
            let _ = self.child.wait();
        }
    }
}
