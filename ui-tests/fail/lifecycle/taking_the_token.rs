use lily::prelude::*;

fn take(cancellation: ExecutionCancellation) {
    let _inside = cancellation.0;
}

fn coerce(cancellation: &ExecutionCancellation) -> &CancellationToken {
    cancellation
}

fn main() {}
