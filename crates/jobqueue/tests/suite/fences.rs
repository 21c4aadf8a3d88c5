//! Fences on their own.

use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use runlist_jobqueue::{Fence, FenceContext, FenceError};

use crate::rig::{CANCELLED, DEVICE_LOST, GUILTY, OK, PENDING, results};

#[test]
fn every_observer_sees_the_result_that_was_signalled() {
    use FenceError::{Cancelled, DependencyFailed, DeviceLost, Driver, Guilty, Innocent};
    let errors = [Cancelled, DependencyFailed, Guilty, Innocent, DeviceLost];
    let errors = errors.into_iter().chain([i32::MIN, 0, i32::MAX].map(Driver));
    for result in errors.map(Err).chain([Ok(())]) {
        let (signaller, fence) = Fence::pending();
        let clone = fence.clone();
        assert!(!fence.is_signalled());
        signaller.signal(result);
        assert_eq!(results([&fence, &clone]), [Some(result); 2]);
    }
}

#[test]
fn dropping_the_signaller_cancels_the_fence() {
    let (signaller, fence) = Fence::pending();
    drop(signaller);
    assert_eq!(fence.result(), CANCELLED);
}

#[test]
fn a_callback_runs_once_unless_its_guard_goes_first() {
    let (signaller, fence) = Fence::pending();
    let (sender, calls) = mpsc::channel();
    let watch = |name| {
        let sender = sender.clone();
        fence.on_signal(move |result| sender.send((name, result)).unwrap()).ok().unwrap()
    };
    let kept = watch("kept");
    watch("detached").detach();
    drop(watch("dropped"));
    assert!(watch("cancelled").cancel());

    signaller.signal(Ok(()));
    let mut calls: Vec<_> = calls.try_iter().collect();
    calls.sort_by_key(|&(name, _)| name);
    assert_eq!(calls, [("detached", Ok(())), ("kept", Ok(()))]);
    assert!(!kept.cancel());
}

#[test]
fn a_signalled_fence_hands_the_callback_back_uncalled() {
    let (sender, calls) = mpsc::channel();
    let refused = Fence::signalled(Ok(())).on_signal(move |result| sender.send(result).unwrap());
    assert!(calls.try_recv().is_err());
    refused.err().unwrap()(Err(FenceError::Guilty));
    assert_eq!(calls.try_recv().ok(), GUILTY);
}

#[test]
fn a_context_publishes_in_order_and_keeps_each_result() {
    let context = FenceContext::new();
    let [(a, first), (b, second), (c, third)] = [(); 3].map(|()| context.next_fence());
    drop(context);
    let fences = [first, second, third];
    assert_eq!(fences.each_ref().map(Fence::seqno), [1, 2, 3]);

    c.signal(Err(FenceError::Guilty));
    assert_eq!(results(&fences), [PENDING; 3]);
    a.signal(Ok(()));
    assert_eq!(results(&fences), [OK, PENDING, PENDING]);
    let last = Fence::all(&fences[2..]);
    drop(b);
    assert_eq!(results(&fences), [OK, CANCELLED, GUILTY]);
    assert_eq!(last.result(), GUILTY);
}

#[test]
fn only_fences_of_one_context_have_an_order() {
    let context = FenceContext::new();
    let (early, late) = (context.next_fence().1, context.clone().next_fence().1);
    let alone = Fence::pending().1;
    assert_eq!(early.order(&late), Some(Ordering::Less));
    assert_eq!(alone.order(&alone.clone()), Some(Ordering::Equal));
    assert_eq!(early.order(&FenceContext::new().next_fence().1), None);
    assert_eq!(alone.order(&Fence::pending().1), None);
    assert!(alone.scheduled().is_none());
}

#[test]
fn all_waits_for_every_member_and_keeps_the_first_error() {
    let [(a, first), (b, second), (c, third)] = [(); 3].map(|()| Fence::pending());
    let all = Fence::all([&first, &second, &third, &third]);
    b.signal(Err(FenceError::DeviceLost));
    a.signal(Err(FenceError::Guilty));
    assert_eq!(all.result(), PENDING);
    c.signal(Ok(()));
    assert_eq!(all.result(), DEVICE_LOST);
}

#[test]
fn any_takes_the_first_result() {
    let [(a, first), (b, second)] = [(); 2].map(|()| Fence::pending());
    let any = Fence::any([&first, &second]);
    assert_eq!(any.result(), PENDING);
    b.signal(Err(FenceError::Guilty));
    assert_eq!(Fence::any([&first, &second]).result(), GUILTY);
    a.signal(Ok(()));
    assert_eq!(any.result(), GUILTY);
}

#[test]
fn an_empty_composite_never_leaves_anyone_waiting() {
    assert_eq!(results([&Fence::all([]), &Fence::any([])]), [OK, CANCELLED]);
}

#[test]
fn composites_nested_100_000_deep_signal_and_drop_without_recursion() {
    let (signaller, root) = Fence::pending();
    let mut sides = Vec::new();
    let mut outer = root;
    for _ in 0..100_000 {
        sides.push(Fence::all([&Fence::any([&outer])]));
        outer = Fence::all([&outer]);
    }
    drop(signaller);
    assert_eq!(outer.result(), CANCELLED);
    assert!(sides.iter().all(|side| side.result() == CANCELLED));
}

#[test]
fn a_cancelled_callback_is_dropped_at_once() {
    let (_signaller, fence) = Fence::pending();
    let captured = Arc::new(());
    let clone = Arc::clone(&captured);
    drop(fence.on_signal(move |_| drop(clone)));
    assert_eq!(Arc::strong_count(&captured), 1);
}

#[test]
fn a_callback_that_panics_strands_no_other_waiter() {
    let context = FenceContext::new();
    let [(a, first), (b, second)] = [(); 2].map(|()| context.next_fence());
    let _guard = first.on_signal(|_| panic!("the callback has a bug"));
    let waiters = [Fence::all([&first]), Fence::all([&second])];
    b.signal(Ok(()));
    assert!(catch_unwind(AssertUnwindSafe(|| a.signal(Ok(())))).is_err());
    assert_eq!(results(&waiters), [OK; 2]);
}

#[cfg(feature = "std")]
mod waiting {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};
    use std::thread;
    use std::time::Duration;

    use super::{Arc, Fence, FenceError, OK};
    use crate::rig::Flag;

    #[test]
    fn a_wait_ends_with_the_result_or_the_timeout() {
        let (signaller, fence) = Fence::pending();
        assert_eq!(fence.wait_timeout(Duration::ZERO), None);
        thread::scope(|scope| {
            let waiters = [(); 4].map(|()| scope.spawn(|| fence.wait()));
            assert_eq!(fence.wait_timeout(Duration::from_millis(2)), None);
            signaller.signal(Ok(()));
            assert_eq!(waiters.map(|waiter| waiter.join().ok()), [OK; 4]);
        });
        assert_eq!(fence.wait_timeout(Duration::ZERO), OK);
    }

    #[test]
    fn a_future_wakes_only_the_task_that_polled_it_last() {
        let (signaller, fence) = Fence::pending();
        let mut future = pin!(fence.into_future());
        let mut poll = |task: &Arc<Flag>| {
            let waker = Waker::from(Arc::clone(task));
            future.as_mut().poll(&mut Context::from_waker(&waker))
        };
        let (old, new) = (Arc::default(), Arc::default());
        assert_eq!([poll(&old), poll(&new)], [Poll::Pending; 2]);
        signaller.signal(Err(FenceError::Innocent));
        assert_eq!([old.take(), new.take()], [false, true]);
        assert_eq!(poll(&new), Poll::Ready(Err(FenceError::Innocent)));
    }
}
