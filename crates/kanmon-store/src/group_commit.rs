//! Lets the audit records of concurrent calls share one commit.

use std::{collections::BTreeMap, sync::Arc};

use kanmon_gate::flow::{Mark, MarkKind};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::{Error, Record, Result, lane::Lane};

const MAX_WAITING: usize = 100_000;

pub(crate) struct GroupCommit(Arc<Shared>);

struct Shared {
    writer: Lane,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    group: Group,
    is_committing: bool,
    last_size: usize,
}

impl State {
    fn is_busy(&self) -> bool {
        self.last_size.max(self.group.records.len()) > 1
    }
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
        if is_first && let Ok(runtime) = tokio::runtime::Handle::try_current() {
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
    async fn commit_all(self: Arc<Self>) {
        loop {
            // Lets every call that is ready join the group. A lone caller is spared the system call.
            if self.state.lock().is_busy() {
                tokio::task::yield_now().await;
            }
            let Group { records, marks, committed } = {
                let mut state = self.state.lock();
                state.is_committing = !state.group.records.is_empty();
                if !state.is_committing {
                    return;
                }
                state.last_size = state.group.records.len();
                std::mem::take(&mut state.group)
            };
            let commit = self.writer.append(move |tx| {
                tx.records = records;
                marks.iter().try_for_each(|((principal, ..), mark)| tx.mark(principal, mark))
            });
            let _set_only_here = committed.set(commit.await);
        }
    }
}
