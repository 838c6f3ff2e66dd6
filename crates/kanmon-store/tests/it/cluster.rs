//! A private PostgreSQL server on loopback. The hub's tests use this file too.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

const NOBODY: u32 = 65534;

/// For tests that leave the server running.
pub static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::new);

pub struct Cluster {
    folder: PathBuf,
    port: u16,
    /// Removes the cluster when its input closes, which also happens if the tests are killed.
    janitor: Option<Child>,
}

impl Cluster {
    pub fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut cluster = Self { folder: tempfile::tempdir().unwrap().keep(), port, janitor: None };
        fs::set_permissions(&cluster.folder, fs::Permissions::from_mode(0o777)).unwrap();
        let mut janitor = cluster.shell("read _; pg_ctl stop --mode=immediate; rm -rf data log");
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        cluster.janitor = Some(janitor.spawn().unwrap());
        cluster.run("initdb --no-sync --no-locale --username=kanmon --auth=trust --encoding=UTF8");
        cluster.start();
        cluster
    }

    pub fn start(&self) {
        let options = format!("-F -h 127.0.0.1 -p {} -c unix_socket_directories=", self.port);
        self.run(&format!("pg_ctl start --wait --log=log -o '{options}'"));
    }

    /// Stops it as a crash would: no transaction ends, and the next start replays the log.
    pub fn crash(&self) {
        self.run("pg_ctl stop --wait --mode=immediate");
    }

    /// Restarts it for TLS alone, and returns the file of its certificate, which names 127.0.0.1.
    #[allow(dead_code, reason = "only the hub's tests can choose whom a process trusts")]
    pub fn require_tls(&self) -> String {
        self.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=db \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
             -keyout data/server.key -out data/server.crt && echo 'ssl = on' >>data/postgresql.conf \
             && echo 'hostssl all all all trust' >data/pg_hba.conf && pg_ctl stop --wait",
        );
        self.start();
        self.folder.join("data/server.crt").display().to_string()
    }

    /// The URL of a new, empty schema.
    pub fn new_url(&self) -> String {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let schema = format!("test{}", MADE.fetch_add(1, Ordering::Relaxed));
        let url = format!("postgres://kanmon@127.0.0.1:{}/postgres", self.port);
        self.run(&format!("psql --no-psqlrc {url} -c 'CREATE SCHEMA {schema}'"));
        format!("{url}?options=-csearch_path%3D{schema}")
    }

    fn run(&self, script: &str) {
        let output = self.shell(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn shell(&self, script: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("run scripts/setup/databases.sh");
        let programs = versions.flatten().map(|version| version.path().join("bin")).max().unwrap();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(&self.folder).env("PGDATA", "data");
        command.env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
        // PostgreSQL refuses to run as root.
        if self.folder.metadata().unwrap().uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _cleaned_up = self.janitor.as_mut().map(Child::wait);
        let _empty_by_now = fs::remove_dir(&self.folder);
    }
}
