use lily::prelude::*;
use serde::Deserialize;

use crate::auth::{SignedIn, User};
use crate::store::{Note, NoteStore};

#[derive(Deserialize)]
struct Page {
    limit: Option<usize>,
}

#[derive(Deserialize)]
struct NewNote {
    text: String,
}

#[controller]
struct Notes {
    store: Arc<NoteStore>,
}

#[controller("/notes")]
impl Notes {
    #[get("/")]
    async fn list(&self, Query(page): Query<Page>) -> Json<Vec<Note>> {
        Json(self.store.newest(page.limit.unwrap_or(20).min(100)))
    }

    #[get("/{id}")]
    async fn find(&self, id: u64) -> Option<Json<Note>> {
        self.store.find(id).map(Json)
    }

    #[post("/")]
    #[guard(SignedIn)]
    #[body_limit("16KiB")]
    async fn create(&self, user: Local<User>, Json(new): Json<NewNote>) -> Created<Note> {
        let note = self.store.add(user.name.clone(), new.text);
        Created::new(format!("/notes/{}", note.id), note)
    }

    #[delete("/{id}")]
    #[guard(SignedIn)]
    async fn delete(&self, id: u64, user: Local<User>) -> Result<()> {
        let note = self.store.find(id).ok_or_else(|| Error::not_found("There is no such note."))?;
        if note.author != user.name {
            return Err(Error::forbidden("Only its author may delete a note."));
        }
        self.store.remove(id);
        Ok(())
    }
}
