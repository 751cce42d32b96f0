use std::collections::BTreeMap;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering};

use lily::prelude::*;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub(crate) struct Note {
    pub(crate) id: u64,
    pub(crate) author: String,
    text: String,
}

/// The notes, in memory.
#[service]
pub(crate) struct NoteStore {
    #[init]
    notes: RwLock<BTreeMap<u64, Note>>,
    #[init(AtomicU64::new(1))]
    next_id: AtomicU64,
}

impl NoteStore {
    pub(crate) fn add(&self, author: String, text: String) -> Note {
        let note = Note { id: self.next_id.fetch_add(1, Ordering::Relaxed), author, text };
        self.notes.write().unwrap().insert(note.id, note.clone());
        note
    }

    pub(crate) fn find(&self, id: u64) -> Option<Note> {
        self.notes.read().unwrap().get(&id).cloned()
    }

    pub(crate) fn newest(&self, limit: usize) -> Vec<Note> {
        self.notes.read().unwrap().values().rev().take(limit).cloned().collect()
    }

    pub(crate) fn remove(&self, id: u64) {
        self.notes.write().unwrap().remove(&id);
    }
}

impl ServiceTrait for NoteStore {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        lily::tracing::info!(notes = self.notes.read().unwrap().len(), "closing the store");
        Ok(())
    }
}
