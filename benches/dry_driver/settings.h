// The simulated card and the failures asked for, from the environment. benches/dry-run lists the variables.
#pragma once

#include <cuda.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace dry {

constexpr size_t KIB = 1 << 10, MIB = 1 << 20, GIB = 1 << 30;

// For a fault in the stand-in's own setup, which is not the program's to handle.
[[noreturn]] inline void die(const std::string& why) {
    fprintf(stderr, "dry-run: %s\n", why.c_str());
    for (;;) syscall(SYS_exit_group, 2);
}

inline std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts;
    for (size_t start = 0, end; start < text.size(); start = end + 1) {
        end = std::min(text.find(separator, start), text.size());
        parts.push_back(text.substr(start, end - start));
    }
    return parts;
}

inline std::string variable(const char* name) { return getenv(name) ? getenv(name) : ""; }

inline double number(const char* name, const std::string& text, double low, double high) {
    char* end;
    const double value = strtod(text.c_str(), &end);
    if (!text.empty() && !*end && value >= low && value <= high) return value;
    char range[64];
    snprintf(range, sizeof range, "%g to %g", low, high);
    die(std::string(name) + ": \"" + text + "\" is not a number from " + range);
}

inline double number_or(const char* name, double otherwise, double low, double high) {
    return variable(name).empty() ? otherwise : number(name, variable(name), low, high);
}

// Speeds are per second, and near the best that the card reaches in practice.
struct Card {
    const char* name;
    int capability, multiprocessors;
    double half_flops, float_flops, memory_bytes, pageable_bytes, pinned_bytes;
};
constexpr Card H100 = {"Simulated H100", 90, 132, 800e12, 60e12, 3.0e12, 20e9, 50e9};
constexpr Card RTX_4090 = {"Simulated RTX 4090", 89, 128, 160e12, 60e12, 0.95e12, 12e9, 24e9};

struct Settings {
    size_t total_bytes = number("GIB", variable("DRY_GIB"), 0.001, 4096) * GIB;
    // An "80 GB" H100 has 79.2 GiB.
    Card card = total_bytes >= 70 * GIB ? H100 : RTX_4090;
    int capability = std::lround(10 * number_or("DRY_CAPABILITY", card.capability / 10.0, 3, 99));
    int driver = number_or("DRY_DRIVER", CUDA_VERSION, 11020, 99000);
    double time_scale = number_or("DRY_TIME_SCALE", 1, 0, 1e6);
    double fail_rate = number_or("DRY_FAIL_RATE", 0, 0, 1);
    uint64_t seed = number_or("DRY_SEED", 0, 0, 1e15);
    std::set<uint64_t> failing;
    // The bytes that another program holds, by the allocation at which that starts.
    std::map<uint64_t, size_t> taken;
    bool allows_no_context = false, allows_no_workspace = false;
    bool pins = number_or("DRY_PIN", 1, 0, 1);
    bool lists_kernels = number_or("DRY_KERNELS", 0, 0, 1);
    std::string report = variable("DRY_REPORT"), cache = variable("DRY_CACHE"), emulator = variable("DRY_EMULATOR");
    pid_t pid = number_or("DRY_PID", 0, 0, 1e9);

    Settings() {
        for (const auto& ordinal : split(variable("DRY_FAIL"), ',')) failing.insert(number("DRY_FAIL", ordinal, 1, 1e15));
        for (const auto& entry : split(variable("DRY_TAKE"), ',')) {
            const auto parts = split(entry, ':');
            if (parts.size() != 2) die("DRY_TAKE: \"" + entry + "\" is not N:GIB");
            taken[number("DRY_TAKE", parts[0], 1, 1e15)] = number("DRY_TAKE", parts[1], 0, 4096) * GIB;
        }
        for (const auto& fault : split(variable("DRY_ALLOW"), ',')) {
            if (fault != "context" && fault != "workspace") die("DRY_ALLOW: \"" + fault + "\" is neither context nor workspace");
            (fault == "context" ? allows_no_context : allows_no_workspace) = true;
        }
    }

    // The most dynamic shared memory that a kernel can ask for.
    size_t max_shared_bytes() const {
        if (capability < 70) return 48 * KIB;
        if (capability < 80) return (capability == 75 ? 64 : 96) * KIB;
        if (capability == 80 || capability == 87) return 163 * KIB;
        return (capability >= 90 && capability < 120 ? 227 : 99) * KIB;
    }
};

inline const Settings& settings = *new Settings;

}  // namespace dry
