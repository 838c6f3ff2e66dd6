//! Changes files for the program inside a guarded grant: one that holds a protected path.
//!
//! Neither Landlock nor a mount can protect a file that does not exist yet, or that an editor
//! replaces. So the kernel sees such a grant as read-only, and the broker makes each change that
//! touches nothing protected. Whatever it declines goes back to the kernel, which refuses it.

use std::{
    ffi::OsStr,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use libc::{AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};
use rustix::{
    fs::{self, AtFlags, Mode as FileMode, OFlags, RenameFlags},
    io::Errno,
};

use super::{
    filter::{FCHMODAT2, RENAMEAT, TRUNCATE},
    notify::{Answer, Call, field, path_of, status},
};
use crate::{Mode, layout::Layout};

/// A folder's descriptor, and the address of a path from there.
#[derive(Clone, Copy)]
struct At(i32, u64);

enum Change {
    Open(At, OFlags, u32),
    Truncate(At, u64),
    MakeFolder(At, u32),
    Remove(At, i32),
    Rename(At, At, u32),
    Link(At, At, i32),
    Symlink(u64, At),
    /// Without a path, it is the descriptor's own file that changes.
    Chmod(i32, Option<u64>, u32, i32),
}

impl Change {
    fn of(call: &Call) -> Option<Self> {
        let at = |position| At(call.int(position), call.args[position + 1]);
        let here = |position: usize| At(AT_FDCWD, call.args[position]);
        let bits = |position| call.int(position) as u32;
        let flags = |position| OFlags::from_bits_retain(bits(position));
        Some(match call.number {
            libc::SYS_openat => Self::Open(at(0), flags(2), bits(3)),
            TRUNCATE => Self::Truncate(here(0), call.args[1]),
            libc::SYS_mkdirat => Self::MakeFolder(at(0), bits(2)),
            libc::SYS_unlinkat => Self::Remove(at(0), call.int(2)),
            RENAMEAT => Self::Rename(at(0), at(2), 0),
            libc::SYS_renameat2 => Self::Rename(at(0), at(2), bits(4)),
            libc::SYS_linkat => Self::Link(at(0), at(2), call.int(4)),
            libc::SYS_symlinkat => Self::Symlink(call.args[0], at(1)),
            libc::SYS_fchmod => Self::Chmod(call.int(0), None, bits(1), 0),
            libc::SYS_fchmodat => Self::Chmod(call.int(0), Some(call.args[1]), bits(2), 0),
            FCHMODAT2 => Self::Chmod(call.int(0), Some(call.args[1]), bits(2), call.int(3)),
            #[cfg(target_arch = "x86_64")]
            number => match number {
                libc::SYS_open => Self::Open(here(0), flags(1), bits(2)),
                libc::SYS_creat => {
                    Self::Open(here(0), OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC, bits(1))
                }
                libc::SYS_mkdir => Self::MakeFolder(here(0), bits(1)),
                libc::SYS_rmdir => Self::Remove(here(0), libc::AT_REMOVEDIR),
                libc::SYS_unlink => Self::Remove(here(0), 0),
                libc::SYS_rename => Self::Rename(here(0), here(1), 0),
                libc::SYS_link => Self::Link(here(0), here(1), 0),
                libc::SYS_symlink => Self::Symlink(call.args[0], here(1)),
                libc::SYS_chmod => Self::Chmod(AT_FDCWD, Some(call.args[0]), bits(1), 0),
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }
}

pub(super) struct Files {
    layout: Layout,
    mode: Mode,
    /// How many seccomp filters the program started with.
    filters: Option<u32>,
}

impl Files {
    pub fn new(layout: Layout, mode: Mode) -> io::Result<Self> {
        let inherited = field(&status("/proc/thread-self/status")?, "Seccomp_filters", 10);
        Ok(Self { layout, mode, filters: inherited.map(|count| count + 1) })
    }

    pub fn handle(&self, call: &Call) -> io::Result<Answer> {
        match Change::of(call).ok_or(Errno::NOSYS)? {
            Change::Chmod(folder, path, mode, flags) => self.chmod(call, folder, path, mode, flags),
            change => self.make(call, change).unwrap_or(Ok(Answer::Continue)),
        }
    }

    /// `None` leaves the call to the kernel.
    fn make(&self, call: &Call, change: Change) -> Option<io::Result<Answer>> {
        let about = status(call.proc("status")).ok()?;
        // One more filter means a stricter sandbox inside this one, whose rules only the kernel knows.
        if field(&about, "Seccomp_filters", 10)? != self.filters? {
            return None;
        }
        let umask = field(&about, "Umask", 8)?;
        let masked = |mode: u32| FileMode::from_raw_mode(mode & 0o777 & !umask);
        let real = |At(folder, address), follow| {
            let path = call.path(address).ok().filter(|path| !path.as_os_str().is_empty())?;
            call.resolve(folder, &path, follow).ok()
        };
        let layout = &self.layout;
        let guarded = |at, follow| {
            real(at, follow).filter(|path| layout.in_guarded_grant(path) && layout.may_replace(path))
        };
        let both = |from, to, follow| -> Option<[PathBuf; 2]> {
            let ends = [real(from, follow)?, real(to, false)?];
            let is_guarded = ends.iter().any(|end| layout.in_guarded_grant(end));
            (is_guarded && ends.iter().all(|end| layout.may_replace(end))).then_some(ends)
        };
        let done = match change {
            Change::Open(at, flags, mode) if !flags.intersects(OFlags::PATH | OFlags::DIRECTORY) => {
                let follow =
                    !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
                let file = open(call, &guarded(at, follow)?, flags, masked(mode));
                return Some(file.and_then(|file| call.give(file, flags.contains(OFlags::CLOEXEC))));
            }
            Change::Open(..) | Change::Chmod(..) => return None,
            Change::Truncate(at, length) => {
                open(call, &guarded(at, true)?, OFlags::WRONLY, FileMode::empty())
                    .and_then(|file| Ok(fs::ftruncate(file, length)?))
            }
            Change::MakeFolder(at, mode) => {
                // An empty folder on the way to a protected path is harmless.
                let path = real(at, false).filter(|p| layout.in_guarded_grant(p) && layout.may_change(p))?;
                // A grant itself exists already, and the kernel says so.
                (!layout.write.contains(&path)).then_some(())?;
                in_parent(call, &path, |parent, name| Ok(fs::mkdirat(parent, name, masked(mode))?))
            }
            Change::Remove(at, flags) => in_parent(call, &guarded(at, false)?, |parent, name| {
                Ok(fs::unlinkat(parent, name, AtFlags::from_bits_retain(flags as u32))?)
            }),
            Change::Symlink(target, at) => in_parent(call, &guarded(at, false)?, |parent, name| {
                Ok(fs::symlinkat(call.path(target)?, parent, name)?)
            }),
            Change::Rename(from, to, flags) => {
                let [from, to] = both(from, to, false)?;
                let flags = RenameFlags::from_bits_retain(flags) - RenameFlags::WHITEOUT;
                in_parent(call, &from, |old, old_name| {
                    in_parent(call, &to, |new, name| Ok(fs::renameat_with(old, old_name, new, name, flags)?))
                })
            }
            Change::Link(from, to, flags) => {
                let [from, to] = both(from, to, flags & AT_SYMLINK_FOLLOW != 0)?;
                in_parent(call, &from, |old, old_name| {
                    in_parent(call, &to, |new, name| {
                        Ok(fs::linkat(old, old_name, new, name, AtFlags::empty())?)
                    })
                })
            }
        };
        Some(done.map(|()| Answer::Return(0)))
    }

    /// Never left to the kernel, because Landlock would not stop it.
    fn chmod(
        &self,
        call: &Call,
        folder: i32,
        path: Option<u64>,
        mode: u32,
        flags: i32,
    ) -> io::Result<Answer> {
        let path = path.map(|address| call.path(address)).transpose()?.unwrap_or_default();
        let real = call.resolve(folder, &path, flags & AT_SYMLINK_NOFOLLOW == 0)?;
        let mounts_decide = self.mode == Mode::Namespaces && !self.layout.in_guarded_grant(&real);
        if !mounts_decide && !self.layout.may_change(&real) {
            return Err(Errno::PERM.into());
        }
        fs::chmod(path_of(&call.locate(&real)?), FileMode::from_raw_mode(mode & 0o1777))?;
        Ok(Answer::Return(0))
    }
}

fn in_parent<T>(
    call: &Call,
    path: &Path,
    act: impl FnOnce(&OwnedFd, &OsStr) -> io::Result<T>,
) -> io::Result<T> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ACCESS)?;
    act(&call.locate(parent)?, name)
}

fn open(call: &Call, path: &Path, flags: OFlags, mode: FileMode) -> io::Result<OwnedFd> {
    // A named pipe must not hold up the broker.
    let careful = OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let file = in_parent(call, path, |parent, name| Ok(fs::openat(parent, name, flags | careful, mode)?))?;
    rustix::io::ioctl_fionbio(&file, flags.contains(OFlags::NONBLOCK))?;
    Ok(file)
}
