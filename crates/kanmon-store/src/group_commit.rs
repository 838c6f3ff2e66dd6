//! Lets the audit records of concurrent calls share one commit.

use std::{collections::BTreeMap, sync::Arc};

use kanmon_gate::flow::{Mark, MarkKind};
use parking_lot::Mutex;
use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::SetOnce,
};

use crate::{Error, Record, Result, lane::Lane};

const MAX_WAITING: usize = 100_000;
/// How often the other tasks may run before a commit.
const MAX_TURNS: usize = 8;

pub(crate) struct GroupCommit(Arc<Shared>);

struct Shared {
    writer: Lane,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    group: Group,
    is_committing: bool,
}

#[derive(Default)]
struct Group {
    records: Vec<Record>,
    /// Sorted, so that replicas lock the rows in one order.
    marks: BTreeMap<(String, MarkKind, String), Mark>,
    committed: Arc<SetOnce<Result<()>>>,
}

impl GroupCommit {
    pub(crate) fn new(writer: Lane) -> Self {
        Self(Arc::new(Shared { writer, state: Mutex::default() }))
    }

    pub(crate) fn add(&self, record: Record, marks: Vec<Mark>) -> impl Future<Output = Result<()>> + use<> {
        let mut state = self.0.state.lock();
        let committed = (state.group.records.len() < MAX_WAITING).then(|| {
            for mark in marks {
                state.group.marks.insert((record.principal.clone(), mark.kind, mark.target.clone()), mark);
            }
            state.group.records.push(record);
            state.group.committed.clone()
        });
        let is_first = !std::mem::replace(&mut state.is_committing, true);
        drop(state);
        // A destructor may add a record after the runtime has gone.
        if is_first && let Ok(runtime) = Handle::try_current() {
            runtime.spawn(self.0.clone().commit_all());
        }
        async move {
            match committed {
                Some(committed) => committed.wait().await.clone(),
                None => Err(Error::Unavailable("the audit cannot keep up".to_owned())),
            }
        }
    }
}

impl Shared {
    /// Lets the calls that are ready join the group, until two turns bring none. It never sleeps.
    async fn gather(&self) {
        let size = || self.state.lock().group.records.len();
        let mut quiet_turns = 0;
        // On several threads, holding answers back leaves the others idle.
        let is_one_thread = Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
        for _ in 0..if is_one_thread { MAX_TURNS } else { 1 } {
            let before = size();
            tokio::task::yield_now().await;
            let after = size();
            quiet_turns = if after > before { 0 } else { quiet_turns + 1 };
            // Each turn takes a system call, which a lone caller is spared.
            if quiet_turns == 2 || after == 1 {
                return;
            }
        }
    }

    fn has_more(&self) -> bool {
        let mut state = self.state.lock();
        state.is_committing = !state.group.records.is_empty();
        state.is_committing
    }

    async fn commit_all(self: Arc<Self>) {
        while self.has_more() {
            self.gather().await;
            let Group { records, marks, committed } = std::mem::take(&mut self.state.lock().group);
            let commit = self.writer.append(move |tx| {
                tx.records = records;
                marks.iter().try_for_each(|((principal, ..), mark)| tx.mark(principal, mark))
            });
            let _set_only_here = committed.set(commit.await);
        }
    }
}
