// vlrig's own kernels. Each takes one struct of eight-byte fields, which is read from its source,
// so none is listed here. Those that store keys or attend are recognised by their fields' names.
#pragma once

#include "emulation.h"
#include "ptx.h"

namespace dry {

class OwnKernel {
  public:
    OwnKernel(const std::string& source, const std::string& name, const Entry& entry, std::shared_ptr<Emulation> emulation)
        : fields(fields_of(source, between(source, "KERNEL(" + name + ", ", ",").value_or(""))),
          tile_fields(fields_of(source, "Tile")),
          emulation(std::move(emulation)) {
        if (entry.parameter_bytes != std::vector{8 * fields.size()}) die(name + " does not take one struct of eight-byte fields");
        for (const Field& field : fields) labels.push_back(field.name + " of " + name);
    }

    Work operator()(const Launch& launch) const {
        const auto* words = static_cast<const uint64_t*>(launch.parameters[0]);
        Work work;
        std::vector<Pointer> pointers(fields.size());
        double bytes = 0;
        for (size_t index = 0; index < fields.size(); index++)
            if (fields[index].is_pointer) bytes += launch.bytes_moved(pointers[index] = work.use(words[index], 0, labels[index]));
        work.seconds = tiles && pages ? attention_seconds(launch, pointers[*tiles], words[*dim]) : roofline_seconds(bytes);
        if (keys && slots && tokens && words[*keys]) {
            work.kv_write = {words[*keys], words[*slots]};
            check_slots(locate(words[*slots], 4 * words[*tokens], labels[*slots]), words);
        }
        if (out && rows && width && words[*rows]) locate(words[*out], 2 * ((words[*rows] - 1) * words[*out + 1] + words[*width]), labels[*out]);
        if (launch.checking)
            work.compute = std::bind(&Emulation::run, emulation, launch.name, std::vector(words, words + fields.size()), pointers, launch.grid,
                                     launch.threads, launch.shared_bytes);
        return work;
    }

  private:
    using Position = std::optional<size_t>;

    static Position find(const std::vector<Field>& fields, std::string_view name) {
        for (size_t index = 0; index < fields.size(); index++)
            if (fields[index].name == name) return index;
        return {};
    }

    std::vector<Field> fields, tile_fields;
    std::vector<std::string> labels;
    std::shared_ptr<Emulation> emulation;
    // A matrix's stride is the word after its address.
    Position out = find(fields, "out.data"), rows = find(fields, "rows"), width = find(fields, "width");
    Position keys = find(fields, "keys.data"), slots = find(fields, "slots"), tokens = find(fields, "tokens");
    Position tiles = find(fields, "tiles"), pages = find(fields, "pages"), dim = find(fields, "dim");
    Position tile_rows = find(tile_fields, "rows"), first_key = find(tile_fields, "start"), end_key = find(tile_fields, "end");
    Position tile_row = find(tile_fields, "first_row");

    void check_slots(const Pointer& table, const uint64_t* words) const {
        if (!table.has_contents() || !words[*tokens]) return;
        const uint64_t last = *std::max_element(table.host<uint32_t>(), table.host<uint32_t>() + words[*tokens]);
        locate(words[*keys], 2 * (last * words[*keys + 1] + 1), labels[*keys]);
    }

    // The grid is tiles by key heads, and each tile reads its keys and values once.
    double attention_seconds(const Launch& launch, const Pointer& table, double head_dim) const {
        if (!tile_rows || !first_key || !end_key || !tile_row) die("attention's Tile has changed; update benches/dry_driver/own_kernels.h");
        if (table.bytes_left() < 4 * tile_fields.size() * launch.grid[0])
            throw Refusal{labels[*tiles] + " is out of bounds", CUDA_ERROR_ILLEGAL_ADDRESS};
        double keys_read = 0, scores = 0;
        // The parts of a tile have the same first row.
        std::map<uint32_t, size_t> tile_keys;
        size_t longest_tile = 0, longest_part = 0;
        for (size_t index = 0; table.has_contents() && index < launch.grid[0]; index++) {
            const uint32_t* const tile = table.host<uint32_t>() + index * tile_fields.size();
            const size_t count = tile[*end_key] - tile[*first_key];
            keys_read += count;
            scores += double(count) * tile[*tile_rows];
            if (count) longest_tile = std::max(longest_tile, tile_keys[tile[*tile_row]] += count), longest_part = std::max(longest_part, count);
        }
        if (!launch.checking && launch.threads == 32 && tile_keys.size() >= counts.most_tiles)
            counts.most_tiles = tile_keys.size(), counts.tile_keys = longest_tile, counts.block_keys = longest_part;
        // Flash attention on `mma.sync` reaches about half the speed of a product.
        const double per_key = 4 * head_dim * launch.grid[1];
        return roofline_seconds(keys_read * per_key, scores * per_key, settings.card.half_flops / 2);
    }
};

}  // namespace dry
