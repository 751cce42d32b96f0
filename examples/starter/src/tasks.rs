//! A user's tasks. Copy this file for a resource of your own.

use lily::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sessions::User;
use crate::{Pool, Transaction};

#[derive(Serialize, JsonSchema, sqlx::FromRow)]
struct Task {
    id: i64,
    title: String,
    done: bool,
}

#[validated]
#[derive(Deserialize, JsonSchema)]
struct TaskInput {
    #[garde(length(min = 1, max = 200))]
    title: String,
    #[serde(default)]
    done: bool,
}

#[validated]
#[derive(Deserialize, JsonSchema)]
struct Paging {
    /// The `next` of the page before.
    after: Option<i64>,
    /// How many tasks a page has. The default is 20.
    #[garde(range(min = 1, max = 100))]
    limit: Option<u8>,
}

#[derive(Serialize, JsonSchema)]
struct Page {
    items: Vec<Task>,
    /// Pass it as `after` for the next page. The last page has none.
    next: Option<i64>,
}

#[controller]
struct TaskList {
    pool: Arc<Pool>,
}

#[controller("/tasks")]
impl TaskList {
    /// Adds a task.
    #[post("/")]
    async fn add(
        &self,
        user: Local<User>,
        Json(input): Json<TaskInput>,
        transaction: Service<Transaction>,
        request: &Request,
    ) -> Result<Created<Task>> {
        let task: Task = sqlx::query_as(
            "INSERT INTO tasks (owner, title, done) VALUES ($1, $2, $3) RETURNING id, title, done",
        )
        .bind(&user.name)
        .bind(input.title)
        .bind(input.done)
        .fetch_one(&*transaction)
        .await?;
        Ok(Created::new(path_to!(request, Self::find(task.id))?, task))
    }

    /// Lists your tasks, the oldest first.
    #[get("/")]
    async fn list(
        &self,
        user: Local<User>,
        Query(paging): Query<Paging>,
        cancellation: ExecutionCancellation,
    ) -> Result<Json<Page>> {
        let limit = paging.limit.unwrap_or(20);
        // One row more than the page has tells whether another page follows.
        let mut items: Vec<Task> = sqlx::query_as(
            "SELECT id, title, done FROM tasks WHERE owner = $1 AND id > $2 ORDER BY id LIMIT $3",
        )
        .bind(&user.name)
        .bind(paging.after.unwrap_or(0))
        .bind(i64::from(limit) + 1)
        .fetch_all(self.pool.executor(&cancellation))
        .await?;
        let has_more = items.len() > limit.into();
        items.truncate(limit.into());
        let next = items.last().filter(|_| has_more).map(|task| task.id);
        Ok(Json(Page { items, next }))
    }

    /// Finds one task.
    #[get("/{id}")]
    async fn find(
        &self,
        id: i64,
        user: Local<User>,
        cancellation: ExecutionCancellation,
    ) -> Result<Option<Json<Task>>> {
        let task = sqlx::query_as("SELECT id, title, done FROM tasks WHERE id = $1 AND owner = $2")
            .bind(id)
            .bind(&user.name)
            .fetch_optional(self.pool.executor(&cancellation))
            .await?;
        Ok(task.map(Json))
    }

    /// Changes a task.
    #[put("/{id}")]
    async fn change(
        &self,
        id: i64,
        user: Local<User>,
        Json(input): Json<TaskInput>,
        transaction: Service<Transaction>,
    ) -> Result<Option<Json<Task>>> {
        let task = sqlx::query_as("UPDATE tasks SET title = $1, done = $2 WHERE id = $3 AND owner = $4 RETURNING id, title, done")
            .bind(input.title)
            .bind(input.done)
            .bind(id)
            .bind(&user.name)
            .fetch_optional(&*transaction)
            .await?;
        Ok(task.map(Json))
    }

    /// Removes a task.
    #[delete("/{id}")]
    async fn remove(
        &self,
        id: i64,
        user: Local<User>,
        transaction: Service<Transaction>,
    ) -> Result<Option<()>> {
        let removed = sqlx::query("DELETE FROM tasks WHERE id = $1 AND owner = $2")
            .bind(id)
            .bind(&user.name)
            .execute(&*transaction)
            .await?;
        Ok((removed.rows_affected() > 0).then_some(()))
    }
}
