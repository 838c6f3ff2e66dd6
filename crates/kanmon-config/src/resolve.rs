//! Fills in an entry's variables, giving what is launched or connected to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use regex::Captures;
use url::Url;

use crate::document::Document;
use crate::review::is_loader_variable;
use crate::secrets::{redactable, secrets_in};
use crate::variables::{REFERENCE, Reference};
use crate::{Problem, ServerEntry, Target, Transport, Variables, env_file};

/// What every local server inherits. Proxy settings are not among them: they can hold passwords.
const BASE_ENVIRONMENT: &str = "PATH HOME USER LOGNAME TMPDIR TZ LANG LANGUAGE LC_ALL LC_CTYPE LC_COLLATE \
    LC_MESSAGES LC_MONETARY LC_NUMERIC LC_TIME VIRTUAL_ENV SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
    REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const HUB_PREFIX: &str = "KANMON_";

/// An entry ready for use. `Debug` shows no values.
#[derive(Clone, PartialEq, Eq)]
pub struct Resolved {
    pub name: String,
    pub endpoint: Endpoint,
    /// Values to take out of results, logs and records, longest first.
    pub secrets: Vec<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Endpoint {
    Stdio(Launch),
    Remote(Remote),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Launch {
    /// Absolute, with links kept, because a virtual environment's `python` is one.
    pub command: PathBuf,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    /// The whole environment: clear the inherited one.
    pub env: BTreeMap<String, String>,
    /// The names in `env` that the entry's own `env` sets.
    pub declared: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Remote {
    pub url: Url,
    pub headers: BTreeMap<String, String>,
    pub transport: Transport,
}

impl fmt::Debug for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolved").field("name", &self.name).finish_non_exhaustive()
    }
}

impl ServerEntry {
    /// Expands variables, reads `envFile` and finds the program. The error names every variable
    /// that is missing.
    pub fn resolve(&self, variables: &Variables) -> Result<Resolved, Problem> {
        let mut resolver = Resolver::new(self, variables);
        let mut target = resolver.expand_target()?;
        let Resolver { from_file, mut secrets, .. } = resolver;
        target
            .for_each_text(|name, text| secrets.extend(secrets_in(name, text).into_iter().map(String::from)));
        secrets.extend(from_file.iter().flat_map(|(name, value)| secrets_in(name, value)).map(String::from));

        let endpoint = match target {
            Target::Remote { url, headers, transport } => {
                Endpoint::Remote(self.remote(&url, headers, transport)?)
            }
            Target::Stdio { command, args, env: own, cwd, .. } => {
                let inherited = |name: &str| Some((name.to_owned(), variables.get(name)?));
                let mut env: BTreeMap<_, _> = BASE_ENVIRONMENT.split(' ').filter_map(inherited).collect();
                env.entry("PATH".to_owned()).or_insert_with(|| DEFAULT_PATH.to_owned());
                let declared = own.keys().cloned().collect();
                env.extend(from_file.into_iter().chain(own));
                let cwd = variables.project.join(cwd.unwrap_or_default()).components().collect();
                Endpoint::Stdio(self.locate(Launch { command: command.into(), args, cwd, env, declared })?)
            }
        };
        Ok(Resolved { name: self.name.clone(), endpoint, secrets: redactable(secrets) })
    }

    /// Where its `envFile` is, even if the rest of the entry cannot be resolved.
    pub fn env_file(&self, variables: &Variables) -> Option<PathBuf> {
        let Target::Stdio { env_file: Some(file), .. } = &self.target else { return None };
        self.path(file, variables)
    }

    /// The files that it reads as `${file:PATH}`, even if the rest of it cannot be resolved.
    pub fn included_files(&self, variables: &Variables) -> Vec<PathBuf> {
        let mut resolver = Resolver::new(self, variables);
        self.target.clone().for_each_text(|_, text| drop(resolver.expand(text, &BTreeMap::new())));
        resolver.included
    }

    /// The path that a text of this entry names. `None` if a variable in it is not set.
    pub(crate) fn path(&self, text: &str, variables: &Variables) -> Option<PathBuf> {
        Resolver::new(self, variables).expand_path(text).ok()
    }

    fn remote(
        &self,
        url: &str,
        headers: BTreeMap<String, String>,
        transport: Transport,
    ) -> Result<Remote, Problem> {
        let Some(url) = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Err(self.problem("its URL is not valid", "write it as https://HOST/PATH"));
        };
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        let headers: BTreeMap<_, _> =
            headers.into_iter().map(|(k, value)| (k, value.trim().to_owned())).collect();
        match headers
            .iter()
            .find(|(name, value)| !name.chars().all(is_token) || value.contains(char::is_control))
        {
            Some((name, _)) => Err(self.problem(
                &format!("the header `{name}` cannot be sent"),
                "take spaces and colons out of its name, and line breaks out of its value",
            )),
            None => Ok(Remote { url, headers, transport }),
        }
    }

    fn locate(&self, launch: Launch) -> Result<Launch, Problem> {
        if !launch.cwd.is_dir() {
            let message = format!("its folder {} does not exist", launch.cwd.display());
            return Err(self.problem(&message, "correct `cwd`, or create the folder"));
        }
        let found = if launch.command.to_string_lossy().contains('/') {
            Some(launch.cwd.join(&launch.command).components().collect::<PathBuf>()).filter(|p| is_program(p))
        } else {
            let on_path = find_program(&launch.command, &launch.env["PATH"]);
            let in_venv =
                |python: &PathBuf| python.ancestors().nth(2).is_some_and(|v| v.join("pyvenv.cfg").exists());
            on_path.clone().filter(in_venv).or_else(|| project_python(&launch)).or(on_path)
        };
        let Some(command) = found else {
            let shown = if let Target::Stdio { command, .. } = self.masked().target {
                command
            } else {
                String::new()
            };
            let hint = "install it, or give its full path as `command` and its arguments in `args`";
            return Err(self.problem(&format!("the program `{shown}` was not found"), hint));
        };
        Ok(Launch { command, ..launch })
    }

    fn problem(&self, message: &str, hint: &str) -> Problem {
        let line = (self.line > 0).then_some(self.line);
        Problem::error(&self.file, line, format!("server `{}`: {message}", self.name), hint)
    }
}

/// Looks for a program in the absolute folders of a `PATH` value.
pub fn find_program(name: impl AsRef<Path>, path: &str) -> Option<PathBuf> {
    let folders = std::env::split_paths(path).filter(|folder| folder.is_absolute());
    folders.map(|folder| folder.join(&name)).find(|candidate| is_program(candidate))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// A desktop host never activates a virtual environment, so `python ./server.py` gets the one in
/// the project. Only for a script of that project: consent already covers running its code.
fn project_python(launch: &Launch) -> Option<PathBuf> {
    let is_python = ["python", "python3"].iter().any(|name| launch.command == Path::new(name));
    let script = launch.args.iter().find(|arg| !arg.starts_with('-')).filter(|arg| arg.ends_with(".py"))?;
    let is_own = !script.contains("..") && launch.cwd.join(script).starts_with(&launch.cwd);
    let mut candidates = [".venv", "venv"].iter().map(|venv| launch.cwd.join(venv).join("bin/python"));
    candidates.find(|python| is_python && is_own && !launch.declared.contains("PATH") && is_program(python))
}

struct Resolver<'a> {
    entry: &'a ServerEntry,
    variables: &'a Variables,
    from_file: BTreeMap<String, String>,
    missing: BTreeSet<String>,
    refusal: Option<Problem>,
    secrets: Vec<String>,
    included: Vec<PathBuf>,
}

impl<'a> Resolver<'a> {
    fn new(entry: &'a ServerEntry, variables: &'a Variables) -> Self {
        Self {
            entry,
            variables,
            from_file: BTreeMap::new(),
            missing: BTreeSet::new(),
            refusal: None,
            secrets: Vec::new(),
            included: Vec::new(),
        }
    }

    fn expand_path(&mut self, text: &str) -> Result<PathBuf, Problem> {
        let path = self.expand(text, &BTreeMap::new());
        self.check().map(|()| self.variables.project.join(path))
    }

    fn expand_target(&mut self) -> Result<Target, Problem> {
        let mut target = self.entry.target.clone();
        match &mut target {
            Target::Remote { url, headers, .. } => {
                *url = self.expand(url, &BTreeMap::new());
                *headers = self.expand_named(headers);
            }
            Target::Stdio { command, args, env, env_file, cwd } => {
                if let Some(path) = env_file.take() {
                    let path = self.expand_path(&path)?;
                    self.load(&path, env)?;
                }
                *env = self.expand_named(env);
                for text in [command].into_iter().chain(cwd) {
                    *text = self.expand(text, &BTreeMap::new());
                }
                args.iter_mut().for_each(|arg| *arg = self.expand(arg, env));
            }
        }
        self.check().map(|()| target)
    }

    fn load(&mut self, path: &Path, own: &BTreeMap<String, String>) -> Result<(), Problem> {
        self.from_file = env_file::read(path).map_err(|mut problem| {
            problem.message = self.entry.problem(&problem.message, "").message;
            problem
        })?;
        self.from_file.retain(|name, _| !name.starts_with(HUB_PREFIX));
        // Consent covers the file's name and not its content, so it may not choose the code that runs.
        match self.from_file.keys().find(|name| is_loader_variable(name) && !own.contains_key(*name)) {
            Some(name) => Err(self.entry.problem(
                &format!("its `envFile` sets {name}, which changes the code that runs"),
                &format!("set {name} under the entry's `env`, where `kanmon trust` shows it"),
            )),
            None => Ok(()),
        }
    }

    fn check(&mut self) -> Result<(), Problem> {
        self.refusal.take().map_or(Ok(()), Err)?;
        let names = self.missing.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        let (message, them) = match self.missing.len() {
            0 => return Ok(()),
            1 => (format!("the variable {names} is not set"), "it"),
            _ => (format!("the variables {names} are not set"), "them"),
        };
        let hint = format!("export {them} where kanmon starts, or give a default as ${{NAME:-value}}");
        Err(self.entry.problem(&message, &hint))
    }

    fn expand_named(&mut self, named: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut expanded = BTreeMap::new();
        for (name, text) in named {
            let whole = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).map(Reference::parse);
            if !whole.is_some_and(|reference| reference.optional && self.value(&reference).is_none()) {
                expanded.insert(name.clone(), self.expand(text, &BTreeMap::new()));
            }
        }
        expanded
    }

    /// One pass: a value is never expanded again. A name that only `own` sets is left for the server,
    /// as `mcp-remote` and shells expect, which also keeps its value off the command line.
    fn expand(&mut self, text: &str, own: &BTreeMap<String, String>) -> String {
        let expanded = REFERENCE.replace_all(text, |found: &Captures| {
            let Some(inside) = found.get(1) else { return "${".to_owned() };
            let reference = Reference::parse(inside.as_str());
            match (self.value(&reference), reference.default) {
                (Some(value), default) if !value.is_empty() || default.is_none() => value,
                (_, Some(default)) => self.expand(default, own),
                _ if reference.kind.is_none() && own.contains_key(reference.name) => found[0].to_owned(),
                _ => {
                    self.missing.extend(reference.variable().filter(|_| !reference.optional));
                    String::new()
                }
            }
        });
        let expanded = expanded.into_owned();
        if text.starts_with('~') { self.variables.expand_home(expanded) } else { expanded }
    }

    fn value(&mut self, reference: &Reference) -> Option<String> {
        let name = reference.name;
        let value = match (reference.kind, reference.variable()) {
            (None | Some("env"), _) if name.starts_with(HUB_PREFIX) => {
                let hint = "the hub's own variables never reach a server: use another name";
                self.refusal = Some(self.entry.problem(&format!("it refers to {name}"), hint));
                None
            }
            (kind, Some(variable)) => (self.variables.predefined(name).filter(|_| kind.is_none()))
                .or_else(|| self.variables.get(&variable))
                .or_else(|| self.from_file.get(&variable).cloned()),
            (Some("file"), _) => {
                let path = self.variables.project.join(self.variables.expand_home(name.to_owned()));
                let read = Document::read(&path).map(|file| file.text.trim().to_owned());
                self.included.push(path);
                read.map_err(|cause| self.refusal = Some(self.entry.problem(&cause.message, &cause.hint)))
                    .ok()
            }
            (kind, None) => {
                let message = format!("only an editor can fill in `${{{}:…}}`", kind.unwrap_or_default());
                self.refusal = Some(self.entry.problem(&message, "use ${NAME}, or write $${ for a plain ${"));
                None
            }
        }?;
        let is_password = reference.kind == Some("file") || self.entry.secret_inputs.contains(name);
        self.secrets.extend(
            secrets_in(if is_password { "password" } else { name }, &value).into_iter().map(String::from),
        );
        Some(value)
    }
}
