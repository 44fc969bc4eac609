// The counts, and their report however the process ends.
//
// The report can run in a signal's handler, so it takes no lock and allocates nothing.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <list>

#include "settings.h"

namespace dry {

// The work of the kernel check is left out, so that a cold run counts the same as a warm one.
struct Counts {
    size_t peak_bytes, reserved_bytes, allocations, failed_allocations, launches, products, graph_launches;
    size_t synchronisations, uploaded_bytes, downloaded_bytes, steps, refusals, pinned_bytes;
    // Of the decoding attention with the most tiles: those, its longest tile's keys, and the most that one block reads.
    size_t most_tiles, tile_keys, block_keys;
    double device_seconds;
};
inline Counts counts;

struct NamedCount {
    std::string name;
    size_t launches = 0;
};
// A list, because growing it moves nothing that a report may be reading.
inline auto& launches_by_name = *new std::list<NamedCount>;

inline size_t* launch_count(const std::string& name) {
    auto place = launches_by_name.begin();
    while (place != launches_by_name.end() && place->name < name) ++place;
    if (place == launches_by_name.end() || place->name != name) place = launches_by_name.insert(place, {name});
    return &place->launches;
}

template <typename... Values>
bool print(int file, const char* format, Values... values) {
    char text[1024];
    snprintf(text, sizeof text, format, values...);
    return write(file, text, strlen(text)) == ssize_t(strlen(text));
}

inline bool write_json(const Counts& c) {
    const int file = open(settings.report.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return file >= 0 &&
           print(file,
                 "{\"peak_bytes\": %zu, \"reserved_bytes\": %zu, \"allocations\": %zu, \"failed_allocations\": %zu, "
                 "\"launches\": %zu, \"products\": %zu, \"graph_launches\": %zu, \"synchronisations\": %zu, "
                 "\"uploaded_bytes\": %zu, \"downloaded_bytes\": %zu, \"steps\": %zu, \"refusals\": %zu, \"device_seconds\": %.6f, "
                 "\"pinned_bytes\": %zu, \"most_tiles\": %zu, \"tile_keys\": %zu, \"block_keys\": %zu}\n",
                 c.peak_bytes, c.reserved_bytes, c.allocations, c.failed_allocations, c.launches, c.products, c.graph_launches,
                 c.synchronisations, c.uploaded_bytes, c.downloaded_bytes, c.steps, c.refusals, c.device_seconds, c.pinned_bytes, c.most_tiles,
                 c.tile_keys, c.block_keys) &&
           close(file) == 0;
}

// Reports once, and gives the status to exit with in place of `status`.
inline int finish(int status) {
    constexpr int REFUSED = 70;
    static std::atomic_flag reported;
    const Counts c = counts;
    // Child processes inherit this library, but the counts are not theirs to print.
    if (getpid() == settings.pid && !reported.test_and_set()) {
        for (const auto& [name, launches] : launches_by_name)
            if (settings.lists_kernels && launches) print(STDERR_FILENO, "dry-run: %10zu %s\n", launches, name.c_str());
        print(STDERR_FILENO,
              "dry-run: peak %zu MiB (%zu reserved), %zu allocations (%zu failed), %zu launches, %zu products, %zu graph launches, "
              "%zu synchronisations, %zu MiB up, %zu MiB down, %zu steps, %.3f simulated seconds, %zu refusals\n",
              c.peak_bytes / MIB, c.reserved_bytes / MIB, c.allocations, c.failed_allocations, c.launches, c.products, c.graph_launches,
              c.synchronisations, c.uploaded_bytes / MIB, c.downloaded_bytes / MIB, c.steps, c.device_seconds, c.refusals);
        if (!settings.report.empty() && !write_json(c)) {
            print(STDERR_FILENO, "dry-run: cannot write DRY_REPORT to %s\n", settings.report.c_str());
            if (status == 0) status = 2;
        }
    }
    return status == 0 && c.refusals ? REFUSED : status;
}

inline void after_exit(int status, void*) {
    fflush(nullptr);
    if (const int changed = finish(status); changed != status) syscall(SYS_exit_group, changed);
}

inline void after_signal(int number) {
    finish(1);
    signal(number, SIG_DFL);
    raise(number);
}

inline const bool reports_at_the_end = [] {
    on_exit(after_exit, nullptr);
    // A handler that the program sets later replaces this one, and ends in `exit` or `_exit`.
    for (const int number : {SIGINT, SIGTERM})
        if (getpid() == settings.pid && signal(number, after_signal) == SIG_IGN) signal(number, SIG_IGN);
    return true;
}();

}  // namespace dry

// `serve` leaves this way, which runs no exit handler.
extern "C" void _exit(int status) {
    for (status = dry::finish(status);;) syscall(SYS_exit_group, status);
}
