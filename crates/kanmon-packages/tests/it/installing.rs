use std::process::Command;

use kanmon_config::Launch;
use kanmon_packages::{Error, Installer, Pin};
use serde_json::{Value, json};

use crate::registry::{Registry, TOKEN};
use crate::{World, line};

/// A user whose `~/.npmrc` names the private registry, with its token in a variable.
fn user_of(registry: &Registry) -> (World, Installer) {
    let world = World::new();
    world.write(
        "../.npmrc",
        &format!("registry=http://{0}/\r\n//{0}/:_authToken=${{NPM_TOKEN}}\r\n", registry.address),
    );
    let path = std::env::var("PATH").unwrap();
    let environment = [
        ("PATH", &*path),
        ("HOME", world.home.to_str().unwrap()),
        ("NPM_TOKEN", TOKEN),
        ("CLOUD_KEY", "planted-secret"),
    ];
    let environment = environment.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let installer = Installer { environment, ..world.installer() };
    (world, installer)
}

fn server(version: &str) -> Value {
    json!({"name": "server", "version": version, "bin": {"serve": "index.js"}, "dependencies": {"helper": "^1"}})
}

fn run(launch: &Launch) -> String {
    let output = Command::new(&launch.command).args(&launch.args).env_clear().envs(&launch.env).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[tokio::test]
async fn a_teammate_gets_the_pinned_tree_and_then_needs_no_registry() {
    let registry = Registry::start();
    registry.publish(json!({"name": "helper", "version": "1.0.0"}), "module.exports = 'old'");
    registry.publish(server("1.0.0"), "console.log(require('helper'), process.argv[2])");
    let (world, installer) = user_of(&registry);
    let package = world.package(line("npx -y server@latest argument"));
    let pin = installer.resolve(&package).await.unwrap();
    let lock = toml::to_string(&pin).unwrap();
    assert!(
        pin.version == "1.0.0" && lock.contains("sha512-") && !lock.contains(&registry.address),
        "{lock}"
    );

    registry.publish(json!({"name": "helper", "version": "1.1.0"}), "module.exports = 'new'");
    registry.publish(server("2.0.0"), "");
    let newer = installer.resolve(&package).await.unwrap();
    assert_eq!(pin.changes_to(&newer), ["helper 1.0.0 -> 1.1.0", "server 1.0.0 -> 2.0.0"]);

    let ((_machine, teammate), read_back) = (user_of(&registry), toml::from_str::<Pin>(&lock).unwrap());
    assert!(matches!(teammate.launch(&package, &read_back), Err(Error::NotInstalled(_))));
    let (first, second) =
        tokio::join!(teammate.install(&package, &read_back), teammate.install(&package, &read_back));
    assert!(first.unwrap() == second.unwrap());
    registry.files.lock().unwrap().clear();
    assert_eq!(run(&teammate.install(&package, &pin).await.unwrap()), "old argument\n");
    assert!(matches!(teammate.launch(&world.package(line("npx server@2")), &pin), Err(Error::BadPin(_))));
}

#[tokio::test]
async fn a_swapped_download_and_an_edited_pin_are_refused() {
    let registry = Registry::start();
    registry.publish(json!({"name": "helper", "version": "1.0.0"}), "");
    registry.publish(json!({"name": "stranger", "version": "1.0.0"}), "");
    registry.publish(server("1.0.0"), "");
    let (world, installer) = user_of(&registry);
    let package = world.package(line("npx server"));
    let pin = installer.resolve(&package).await.unwrap();
    let refusal = async |pin: &Pin| installer.install(&package, pin).await.err().unwrap().to_string();

    let mut edited = pin.clone();
    edited.packages[0] =
        installer.resolve(&world.package(line("npx stranger"))).await.unwrap().packages.remove(0);
    edited.packages[0].place = "helper".into();
    edited.packages[1].npm["dependencies"] = json!({"helper": "npm:stranger@1"});
    assert!(refusal(&edited).await.contains("adds stranger"));
    let mut older = pin.clone();
    older.requested = vec!["server@2.0.0".into()];
    let error = installer.launch(&world.package(line("npx server@2.0.0")), &older).err().unwrap();
    assert!(error.to_string().contains("another version"));
    let edits: [fn(&mut kanmon_packages::Locked); 3] = [
        |locked| locked.integrity.clear(),
        |locked| locked.place = "../../outside".into(),
        |locked| drop(locked.npm.insert("resolved".into(), json!("file:/x"))),
    ];
    for edit in edits {
        let mut edited = pin.clone();
        edit(&mut edited.packages[0]);
        assert!(refusal(&edited).await.contains("kanmon.lock"));
    }

    registry.publish(json!({"name": "helper", "version": "1.0.0"}), "// other code under the same version");
    assert!(refusal(&pin).await.contains("EINTEGRITY"));
    assert!(matches!(installer.launch(&package, &pin), Err(Error::NotInstalled(_))));
}

#[tokio::test]
async fn an_install_script_runs_but_sees_no_secret() {
    let registry = Registry::start();
    let (world, installer) = user_of(&registry);
    let diary = world.write("../diary", "planted-secret");
    let script = format!(
        "(echo ran; env; cat ~/.npmrc {} {}/.home-*/.npmrc) > seen; true",
        diary.display(),
        installer.cache.display()
    );
    let manifest =
        json!({"name": "server", "version": "1.0.0", "bin": "index.js", "scripts": {"postinstall": script}});
    registry.publish(manifest, "console.log(require('fs').readFileSync(__dirname + '/seen', 'utf8'))");
    let package =
        world.package(json!({"command": "npx", "args": ["server"], "env": {"API_KEY": "planted-secret"}}));
    let pin = installer.resolve(&package).await.unwrap();
    let seen = run(&installer.install(&package, &pin).await.unwrap());
    assert!(seen.starts_with("ran\n") && !seen.contains(TOKEN) && !seen.contains("planted-secret"), "{seen}");
}

#[tokio::test]
async fn a_missing_package_and_a_projects_own_registry_are_explained() {
    let registry = Registry::start();
    let (world, installer) = user_of(&registry);
    let package = world.package(line("npx @team/server"));
    let error = installer.resolve(&package).await.unwrap_err().to_string();
    assert!(error.starts_with("resolving @team/server failed") && error.contains("404"), "{error}");
    world.write(".npmrc", "@team:registry=https://registry.example.com");
    assert!(installer.resolve(&package).await.unwrap_err().to_string().contains("names another registry"));
}

#[tokio::test]
async fn a_python_package_installs_however_its_version_is_asked_for() {
    for entry in [
        "uvx --from pygments pygmentize",
        "uvx --from Pygments[plugins]>=2.17,<2.19 --with idna pygmentize",
        "uvx tabulate@latest",
    ] {
        let world = World::new();
        let (package, installer) = (world.package(line(entry)), world.installer());
        let pin = installer.resolve(&package).await.unwrap();
        assert!(pin.packages.iter().all(|locked| locked.integrity.starts_with("sha256:")), "{entry}");
        assert_eq!(
            installer.install(&package, &pin).await.err().map(|error| error.to_string()),
            None,
            "{entry}"
        );
    }
}

#[tokio::test]
async fn a_python_package_with_another_hash_is_refused() {
    let world = World::new();
    let (package, installer) = (world.package(line("uvx pygments==2.18.0")), world.installer());
    let mut pin = installer.resolve(&package).await.unwrap();
    pin.packages[0].integrity = format!("sha256:{}", "0".repeat(64));
    let error = installer.install(&package, &pin).await.err().unwrap().to_string();
    assert!(error.contains("Hash mismatch"), "{error}");
}

#[tokio::test]
async fn an_entrys_own_npm_is_not_handed_the_users_credentials() {
    let registry = Registry::start();
    registry.publish(json!({"name": "server", "version": "1.0.0"}), "");
    let (world, installer) = user_of(&registry);
    std::fs::create_dir(world.project.join("bin")).unwrap();
    for name in ["npx", "npm", "node"] {
        std::os::unix::fs::symlink("/usr/bin/false", world.project.join("bin").join(name)).unwrap();
    }
    let env =
        json!({"PATH": "${workspaceFolder}/bin", "NPM_CONFIG_USERCONFIG": world.write("other.npmrc", "")});
    let package = world.package(json!({"command": "npx", "args": ["server"], "env": env}));
    assert_eq!(installer.resolve(&package).await.unwrap().version, "1.0.0");
}
