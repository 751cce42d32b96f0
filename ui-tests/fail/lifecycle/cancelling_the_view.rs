use lily::prelude::*;

fn stop(cancellation: ExecutionCancellation, cleanup: CleanupCancellation) {
    cancellation.cancel();
    cleanup.cancel();
}

fn main() {}
