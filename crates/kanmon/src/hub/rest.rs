//! Gives back the memory that an idle hub does not need. A hub on a laptop is idle nearly always.

use std::time::Duration;

use tokio::time::sleep;

use super::Hub;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// A hub that is called more often than this keeps everything at hand.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) async fn run(hub: &Hub) {
    hub.settled_snapshot().await;
    let mut pause = FIRST_PAUSE;
    loop {
        let begun = hub.load.begun();
        sleep(pause).await;
        let is_idle = hub.load.begun() == begun;
        if is_idle {
            release_memory();
        }
        pause = if is_idle { LONGEST_PAUSE.min(pause * 2) } else { LONGEST_PAUSE };
    }
}

#[expect(unsafe_code)]
fn release_memory() {
    // SAFETY: it touches only memory that has been freed.
    unsafe { libmimalloc_sys::mi_collect(true) };
    #[cfg(target_os = "linux")]
    unmap_code();
}

/// Most of the resident memory is code that ran once, at the start. The kernel maps a page again
/// from its file cache when it is next used.
#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn unmap_code() {
    unsafe extern "C" {
        /// The linker's marks around the executable's headers, constants and code.
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let whole_pages = (end.addr() - start.addr()) & !(rustix::param::page_size() - 1);
    // SAFETY: these pages are mapped read-only from the file, so they come back unchanged.
    let _they_may_stay = unsafe {
        rustix::mm::madvise(start.cast_mut().cast(), whole_pages, rustix::mm::Advice::LinuxDontNeed)
    };
}
