//! The caller's side of a launch.

use std::{
    io,
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    task::JoinSet,
};

use crate::{
    Blocked, Error, Launch, Mode, Network, Policy,
    channel::{self, Confinement, Plan, Report, Request},
    error::Step,
    find_program, launcher,
    layout::Layout,
    mode, seatbelt,
};

/// What a standard stream holds, so that a large message crosses in few wake-ups.
const STREAM_BYTES: usize = 256 << 10;

/// The caller's part in a launch.
#[derive(Clone, Default)]
pub struct Hooks {
    /// Told of each refused connection, at most once in two seconds for one host and port.
    /// It runs on the runtime, so it must not block.
    pub on_blocked: Option<Arc<dyn Fn(Blocked) + Send + Sync>>,
    /// An executable whose `main` starts with [`intercept`](crate::intercept).
    /// By default the current one, which will not do under the test harness.
    pub launcher: Option<PathBuf>,
    /// Forces a mode, ahead of `KANMON_SANDBOX_MODE`.
    pub mode: Option<Mode>,
    /// Makes the program's output a socket, as Node does. The reader of a pipe spins in the kernel for as
    /// long as its writer copies, which can double the cost of a large message.
    pub output_by_socket: bool,
}

/// A running program. Dropping this ends it and everything it started, as does the caller's death.
pub struct Child {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    launcher: tokio::process::Child,
    control: Arc<Control>,
    network: Network,
    mode: Option<Mode>,
    /// Only macOS has one.
    proxy: JoinSet<()>,
}

/// The caller's end of the channel to a launcher.
pub(crate) struct Control {
    socket: UnixStream,
    turn: Mutex<()>,
}

impl Control {
    /// Sends a request, and waits for the socket if it asks for one.
    pub fn request(&self, request: &Request) -> io::Result<Option<OwnedFd>> {
        let _turn = self.turn.lock();
        channel::send(&self.socket, request, None)?;
        match request {
            Request::Terminate => Ok(None),
            Request::Socket { .. } => Ok(channel::receive::<Report>(&self.socket)?.1),
        }
    }

    fn hang_up(&self) {
        // It fails only when the launcher has gone already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Child {
    /// The id of the launcher, which is the root of the process tree. `None` once it has ended.
    pub fn id(&self) -> Option<u32> {
        self.launcher.id()
    }

    /// `None` when unconfined.
    pub fn mode(&self) -> Option<Mode> {
        self.mode
    }

    /// A handle through which the network grants can be replaced while the program runs.
    pub fn network(&self) -> Network {
        self.network.clone()
    }

    /// Waits until the program, and with it all that it started, has ended. Cancel-safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.launcher.wait().await
    }

    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.launcher.try_wait()
    }

    /// Sends the program SIGTERM, if it still runs.
    pub fn terminate(&self) {
        let _ = self.control.request(&Request::Terminate);
    }

    /// Ends the whole tree at once, and waits for that.
    pub async fn kill(&mut self) -> io::Result<ExitStatus> {
        self.control.hang_up();
        self.wait().await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.control.hang_up();
        self.proxy.abort_all();
    }
}

impl std::fmt::Debug for Child {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Child").field("id", &self.id()).field("mode", &self.mode).finish()
    }
}

/// Starts a program under `policy`, or unconfined for `None`, with piped standard streams.
pub async fn spawn(launch: &Launch, policy: Option<&Policy>, hooks: Hooks) -> Result<Child, Error> {
    let launch = Launch { program: find_program(launch)?, ..launch.clone() };
    let Some(policy) = policy else {
        let network = Network::new(&Policy::default(), None);
        return start(Plan { launch, confinement: None }, network, &hooks).await;
    };
    let mut refusals = Vec::new();
    for mode in mode::candidates(&hooks)? {
        let scratch = private_folder().map_err(|error| Error::Policy(error.to_string()))?;
        let (launch, layout) = Layout::plan(&launch, policy, scratch.path())?;
        let confinement = Confinement {
            mode,
            layout: layout.clone(),
            scratch: scratch.path().to_owned(),
            limits: policy.limits,
            offline: policy.offline,
            has_network_grants: !policy.offline && !policy.network.is_empty(),
            #[cfg(target_os = "linux")]
            landlock_abi: crate::linux::landlock::abi(),
            #[cfg(not(target_os = "linux"))]
            landlock_abi: 0,
        };
        let network = Network::new(policy, hooks.on_blocked.clone());
        let mut plan = Plan { launch, confinement: Some(confinement) };
        let mut proxy = JoinSet::new();
        if mode == Mode::Seatbelt {
            let serve = seatbelt::wrap(&mut plan, policy, &layout, network.clone()).await;
            proxy.spawn(serve.map_err(|error| Error::Unsupported(error.to_string()))?);
        }
        match start(plan, network, &hooks).await {
            Ok(mut child) => {
                child.proxy = proxy;
                // The launcher removes it, since only the launcher outlives a killed caller.
                let _ = scratch.keep();
                return Ok(child);
            }
            Err(Error::Unsupported(why)) => refusals.push(format!("in {mode} mode, {why}")),
            Err(error) => return Err(error),
        }
    }
    Err(Error::Unsupported(refusals.join("; ")))
}

fn private_folder() -> io::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let parent = std::env::temp_dir().canonicalize().step("finding the temporary folder")?;
    let private = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("kanmon-").permissions(private).tempdir_in(parent)
}

async fn start(plan: Plan, network: Network, hooks: &Hooks) -> Result<Child, Error> {
    let program = plan.launch.program.display().to_string();
    let failed = |why: String| Error::Start { program: program.clone(), why };
    let confinement = plan.confinement.clone();
    let (mut child, stdin) = run_launcher(hooks, network).map_err(|e| failed(e.to_string()))?;
    let control = child.control.clone();
    let handshake = tokio::task::spawn_blocking(move || {
        channel::send(&control.socket, &plan, Some(stdin.as_fd()))?;
        let mut listener = None;
        loop {
            match channel::receive(&control.socket)? {
                (Report::Listener, fd) => listener = fd,
                (report, _) => return io::Result::Ok((report, listener)),
            }
        }
    });
    let listener = match handshake.await.map_err(|error| failed(error.to_string()))? {
        Ok((Report::CannotConfine(why), _)) => return Err(Error::Unsupported(why)),
        Ok((Report::CannotStart(why), _)) => return Err(failed(why)),
        Ok((_, listener)) => listener,
        Err(error) => {
            let hint = "its main must begin with kanmon_sandbox::intercept()";
            return Err(failed(format!("the launcher did not answer ({error}); {hint}")));
        }
    };
    child.mode = confinement.as_ref().map(|confinement| confinement.mode);
    #[cfg(target_os = "linux")]
    if let (Some(listener), Some(confinement), Some(launcher)) = (listener, confinement, child.id()) {
        crate::linux::broker::start(listener, confinement, child.network(), child.control.clone(), launcher)
            .map_err(|error| failed(error.to_string()))?;
    }
    #[cfg(not(target_os = "linux"))]
    drop(listener);
    Ok(child)
}

/// The channel travels as the launcher's standard input, and the program's input over the channel.
/// So no code of ours runs between fork and exec.
fn run_launcher(hooks: &Hooks, network: Network) -> io::Result<(Child, OwnedFd)> {
    let executable = match hooks.launcher.as_deref() {
        Some(path) => path.to_owned(),
        // This name still works after an upgrade has replaced the file.
        None if cfg!(target_os = "linux") => "/proc/self/exe".into(),
        None => std::env::current_exe()?,
    };
    let (socket, theirs) = UnixStream::pair()?;
    let (input, stdin) = pipe()?;
    let (stdout, output) = if hooks.output_by_socket { one_way_socket()? } else { pipe()? };
    let (stdin, stdout) = (ChildStdin::from_std(stdin.into())?, ChildStdout::from_std(stdout.into())?);
    let mut launcher = Command::new(&executable)
        .arg0("kanmon")
        .arg(launcher::MARKER)
        .env_clear()
        .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
        .stdin(OwnedFd::from(theirs))
        .stdout(output)
        .stderr(Stdio::piped())
        .spawn()
        .step(format_args!("running the launcher {}", executable.display()))?;
    let child = Child {
        stdin: Some(stdin),
        stdout: Some(stdout),
        stderr: launcher.stderr.take(),
        launcher,
        control: Arc::new(Control { socket, turn: Mutex::new(()) }),
        network,
        mode: None,
        proxy: JoinSet::new(),
    };
    Ok((child, input))
}

/// The ends for reading and for writing.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    // The user's quota may not allow it.
    #[cfg(target_os = "linux")]
    let _the_usual_size_works_too = rustix::pipe::fcntl_setpipe_size(&reader, STREAM_BYTES);
    Ok((reader.into(), writer.into()))
}

fn one_way_socket() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = UnixStream::pair()?;
    reader.shutdown(Shutdown::Write)?;
    let _the_usual_size_works_too = rustix::net::sockopt::set_socket_send_buffer_size(&writer, STREAM_BYTES);
    Ok((reader.into(), writer.into()))
}
