//! The CUDA sources under emulation, through the launch code that a GPU gets.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use vlrig_kernels::Operation;
use vlrig_kernels::check::{compare_with_reference, faulty_operations};
use vlrig_kernels::gpu::{Command, Gemm, Kernel, SOURCES};

use crate::emulator::{compile, emulated, emulated_source, short_of_memory};

#[test]
fn every_kernel_is_launched_and_matches_the_reference() {
    let launched = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = launched.clone();
    let kernels = emulated(move |command, _| {
        if let Command::Kernel { kernel, .. } = command {
            seen.lock().unwrap().insert(kernel.name());
        }
    });
    let comparisons = compare_with_reference(&kernels).unwrap();
    println!("{comparisons:#?}");
    assert!(comparisons.iter().all(|comparison| comparison.passed()));
    let lines = SOURCES.iter().flat_map(|(_, text)| text.lines());
    let defined: BTreeSet<_> = lines
        .filter_map(|line| line.strip_prefix("KERNEL(")?.split(',').next())
        .collect();
    assert_eq!(*launched.lock().unwrap(), defined);
}

#[test]
fn a_wrong_kernel_is_found_and_the_reference_takes_its_place() {
    let kernels = emulated(|command, _| match command {
        // A scale that is a quarter too large, and a norm with the wrong epsilon.
        Command::Kernel {
            kernel: Kernel::AttendNarrow128(args),
            ..
        } => args.scale *= 1.25,
        Command::Kernel {
            kernel: Kernel::NormRows(args),
            ..
        } => args.eps = 1e-6,
        _ => {}
    });
    let faulty = faulty_operations(&kernels).unwrap();
    assert_eq!(faulty, [Operation::Norm, Operation::Attention]);
    let names: Vec<_> = faulty.iter().map(Operation::to_string).collect();
    assert_eq!(names, ["norm", "attention"]);
    let mended = kernels.replacing(&faulty);
    assert!(faulty_operations(&mended).unwrap().is_empty() && !mended.can_capture());
}

#[test]
fn a_wrong_epilogue_costs_only_its_fusion() {
    let kernels = emulated(|command, _| {
        if let Command::Gemm(Gemm {
            epilogue: Some(epilogue),
            ..
        }) = command
        {
            epilogue.bias = 0;
        }
    });
    let faulty = faulty_operations(&kernels).unwrap();
    assert_eq!(faulty, [Operation::Epilogue]);
    assert!(kernels.replacing(&faulty).can_capture());
}

#[test]
fn the_reference_holds_in_bf16_too() {
    let kernels = emulated(|command, _| panic!("{command:?} was launched"));
    let all: Vec<_> = compare_with_reference(&vlrig_kernels::Kernels::cpu())
        .unwrap()
        .iter()
        .map(|row| row.operation)
        .collect();
    let comparisons = compare_with_reference(&kernels.replacing(&all)).unwrap();
    assert!(
        comparisons.iter().all(|comparison| comparison.passed()),
        "{comparisons:#?}"
    );
}

#[test]
fn a_shortage_of_memory_is_not_taken_for_a_wrong_kernel() {
    let launches = AtomicUsize::new(0);
    let at_first = move || launches.fetch_add(1, Ordering::Relaxed) < 3;
    let passing = faulty_operations(&short_of_memory(|_, _| {}, at_first));
    assert!(passing.unwrap().is_empty());
    let lasting = faulty_operations(&short_of_memory(|_, _| {}, || true));
    assert!(vlrig_kernels::is_out_of_memory(&lasting.unwrap_err()));
}

#[test]
fn a_kernel_that_differs_from_its_rust_declaration_does_not_compile() {
    for (declared, changed, complaint) in [
        (
            "i64 group, dim;\n};",
            "i64 dim, group;\n};",
            "JoinArgs has i64 group at byte 32",
        ),
        (
            "i64 group, dim;\n};",
            "double group; i64 dim;\n};",
            "JoinArgs has i64 group at byte 32",
        ),
        (
            "i64 group, dim;\n};",
            "i64 group, dim, more;\n};",
            "JoinArgs has 48 bytes",
        ),
        (
            "const u32* slots;",
            "const int* slots;",
            "HeadArgs has const u32* slots at byte 96",
        ),
        (
            "KERNEL(join_splits, JoinArgs",
            "struct Other : JoinArgs {};\nKERNEL(join_splits, Other",
            "join_splits takes JoinArgs",
        ),
    ] {
        let errors = compile(&emulated_source().replace(declared, changed)).unwrap_err();
        let expected = format!("static assertion failed: src/gpu/kernel.rs says that {complaint}");
        assert!(errors.contains(&expected), "{changed}: {errors}");
    }
}
