//! Finishing our own work when the caller's code panics in the middle of it.

/// Runs `work`, and runs it again while unwinding if it panics, so that one faulty callback leaves
/// no other waiter stranded. `work` must pick up where it left off.
pub(crate) fn resume_after_panic(work: impl FnMut()) {
    struct Unfinished<F: FnMut()>(Option<F>);

    impl<F: FnMut()> Drop for Unfinished<F> {
        fn drop(&mut self) {
            if let Some(work) = &mut self.0 {
                work();
            }
        }
    }

    let mut unfinished = Unfinished(None);
    unfinished.0.insert(work)();
    unfinished.0 = None;
}
