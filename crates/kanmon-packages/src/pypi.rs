//! Resolves and installs through the user's own `uv`.

use std::fs;
use std::path::{Path, PathBuf};

use kanmon_sandbox::Launch;

use crate::error::{At, write};
use crate::package::name_in;
use crate::step::{Access, Job};
use crate::{Ecosystem, Error, Locked, Package, Pin, pattern};

const VENV: &str = "venv";

pub(crate) async fn resolve(job: &mut Job<'_>) -> Result<Vec<Locked>, Error> {
    let python = find_python(job).await?;
    write(&job.folder.join("requested.txt"), &job.package.requested.join("\n"))?;
    let compile =
        "pip compile requested.txt -o pinned.txt --universal --generate-hashes --no-header --no-annotate";
    uv(job, "resolving", compile, &python).await?;
    let pinned = job.folder.join("pinned.txt");
    let text = fs::read_to_string(&pinned).at(&pinned)?.replace("\\\n", "");
    let requirement = pattern!(r"^([^=\s]+)==(\S+)\s*(?:;\s*(.*?))?((?:\s*--hash=\S+)*)\s*$");
    let lines = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    let locked = lines.map(|line| {
        let foreign =
            || Error::Unpinnable("a dependency comes from a URL or git, and not from a registry".into());
        let parts = requirement.captures(line).ok_or_else(foreign)?;
        Ok(Locked {
            name: parts[1].to_owned(),
            version: parts[2].to_owned(),
            integrity: parts[4].replace("--hash=", "").split_whitespace().collect::<Vec<_>>().join(" "),
            place: parts.get(3).map_or("", |marker| marker.as_str()).to_owned(),
            ..Locked::default()
        })
    });
    locked.collect()
}

pub(crate) async fn install(job: &mut Job<'_>, pin: &Pin) -> Result<(), Error> {
    let python = find_python(job).await?;
    let line = |locked: &Locked| {
        format!(
            "{} {}\n",
            exactly(&locked.name, locked),
            locked.integrity.replace("sha256:", "--hash=sha256:")
        )
    };
    // As constraints, the pinned packages are installed only if something really depends on them.
    write(&job.folder.join("pinned.txt"), &pin.packages.iter().map(line).collect::<String>())?;
    let requested: String = pin.requested.iter().map(|request| at_pinned_version(request, pin)).collect();
    write(&job.folder.join("requested.txt"), &requested)?;
    let venv_python = job.folder.join(VENV).join("bin/python");
    let args = ["venv", VENV, "--quiet", "--no-project", "--python", &python.to_string_lossy()];
    job.run("preparing Python for", "uv", &args, Access::Hosts(&[])).await?;
    let install = "pip install -r requested.txt -c pinned.txt --require-hashes --link-mode=copy";
    uv(job, "installing", install, &venv_python).await?;
    // The server cannot write here later, and would compile its imports at every start. Some
    // packages ship files that do not compile, so the outcome is not checked.
    let compile = ["-c", "import compileall, sys; compileall.compile_dir(sys.prefix + '/lib', quiet=2)"];
    job.run("compiling", &venv_python.to_string_lossy(), &compile, Access::Hosts(&[])).await.map(drop)
}

fn exactly(name: &str, locked: &Locked) -> String {
    let marker = if locked.place.is_empty() { String::new() } else { format!(" ; {}", locked.place) };
    format!("{name}=={}{marker}", locked.version)
}

/// When it checks hashes, uv wants an exact version in the request itself. The extras stay.
fn at_pinned_version(request: &str, pin: &Pin) -> String {
    let with_extras = request.split(['<', '>', '=', '~', '!']).next().unwrap_or(request).trim();
    let name = name_in(Ecosystem::Pypi, request);
    let versions = pin.packages.iter().filter(|locked| Some(&locked.name) == name.as_ref());
    let lines: String = versions.map(|locked| exactly(with_extras, locked) + "\n").collect();
    // uv then refuses it, for want of a hash.
    if lines.is_empty() { format!("{request}\n") } else { lines }
}

pub(crate) fn program(folder: &Path, package: &Package) -> PathBuf {
    folder.join(VENV).join("bin").join(package.program.as_ref().unwrap_or(&package.name))
}

async fn uv(job: &Job<'_>, doing: &str, words: &str, python: &Path) -> Result<(), Error> {
    let python = python.to_string_lossy();
    let mut args: Vec<_> = words.split(' ').chain(["--quiet", "--python", &python]).collect();
    // Building from source runs the package's code, which must not meet a registry's credentials.
    args.extend((!job.registry.secrets.is_empty()).then_some("--no-build"));
    job.run(doing, "uv", &args, Access::Registry).await.map(drop)
}

/// Lets `uv` choose among the interpreters on `PATH` and those that it manages.
async fn find_python(job: &mut Job<'_>) -> Result<PathBuf, Error> {
    let user = |name, rest| job.installer.environment.get(name).map(|folder| Path::new(folder).join(rest));
    let managed = (user("UV_PYTHON_INSTALL_DIR", ""))
        .or_else(|| user("XDG_DATA_HOME", "uv/python"))
        .or_else(|| user("HOME", ".local/share/uv/python"));
    let search = job.package.search_path();
    let on_path = std::env::split_paths(&search).map(|folder| Launch::new(folder.join("python3")));
    job.read = on_path.flat_map(|python| kanmon_sandbox::installation(&python)).flatten().collect();
    job.env
        .extend(managed.iter().map(|folder| ("UV_PYTHON_INSTALL_DIR".into(), folder.display().to_string())));
    job.read.extend(managed);

    let version = job.package.python.as_deref().unwrap_or("3");
    let args = ["python", "find", "--system", "--no-project", version];
    match job.run("finding Python for", "uv", &args, Access::Hosts(&[])).await {
        Ok(found) => Ok(found.trim().into()),
        Err(Error::Failed { step, why }) => {
            Err(Error::Failed { step, why: format!("{why}\nRun `uv python install {version}`") })
        }
        Err(error) => Err(error),
    }
}
