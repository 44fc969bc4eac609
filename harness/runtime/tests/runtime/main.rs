//! What a single run of the command line cannot show: the reply parser, and one `Runner` across
//! many questions. The rest is tested through the binary.

mod choice;
mod runner;
mod watch;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($($module:ident::$test:ident,)*) => {
        vec![$(Trial::test(concat!(stringify!($module), "::", stringify!($test)), || {
            $module::$test();
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == vlrig_runtime::SANDBOX_ARGUMENT)
    {
        return vlrig_runtime::sandbox_main();
    }
    // A test left out of this list is dead code, which the compiler reports.
    let trials = trials![
        choice::recorded_replies_parse_as_labelled,
        choice::statements_are_found_in_any_dress,
        choice::corrections_and_denials_are_followed,
        choice::an_answer_stands_though_its_rivals_are_discussed,
        choice::symbols_belong_to_an_options_text,
        choice::hedges_and_lists_choose_nothing,
        choice::letters_and_texts_are_not_confused,
        choice::odd_input_is_harmless,
        runner::a_video_is_ingested_once_for_all_questions,
        runner::a_trace_keeps_events_of_all_kinds_in_order,
        runner::nothing_carries_over_between_questions,
        runner::editable_files_are_those_declared_or_else_all,
        runner::randomness_follows_the_seed_and_the_question,
        runner::a_stuck_script_is_killed_and_the_next_question_runs,
        runner::waiting_for_the_engine_is_not_the_scripts_time,
        runner::a_caught_failure_stays_failed_and_is_tried_again,
        runner::a_harness_is_read_once_and_lists_its_files,
        watch::a_watcher_is_told_what_is_shown_and_then_what_was_said,
        watch::a_question_is_given_up_while_the_script_or_the_model_works,
    ];
    let mut arguments = Arguments::from_args();
    // One test counts this process's children.
    arguments.test_threads = Some(1);
    libtest_mimic::run(&arguments, trials).exit_code()
}
