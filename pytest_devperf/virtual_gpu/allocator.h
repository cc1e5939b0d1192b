// The books of torch's caching allocator for CUDA: which segments it would reserve, and how it
// would split them. Its addresses are only numbers. The sizes are from c10's AllocatorConfig.h.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <tuple>

namespace virtual_gpu {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kBlock = 512;              // each size is rounded up to this
constexpr int64_t kLargestSmall = kMiB;      // up to here, blocks come from the small pool
constexpr int64_t kSmallSegment = 2 * kMiB;  // a segment of its own is also a multiple of this
constexpr int64_t kLargeSegment = 20 * kMiB;
constexpr int64_t kOwnSegment = 10 * kMiB;  // from here on, a block gets a segment of its own
constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 4;
constexpr int64_t kExpansion = int64_t{1} << 46;  // the addresses that an expandable segment gets

inline int64_t rounded_up(int64_t size, int64_t step) { return (size + step - 1) / step * step; }

struct Settings {
  bool is_expandable = false;
  int64_t max_split_size = kUnlimited;
};

struct Stat {
  int64_t current = 0, peak = 0, allocated = 0, freed = 0;

  void add(int64_t change) {
    current += change;
    peak = std::max(peak, current);
    (change > 0 ? allocated : freed) += std::abs(change);
  }
};

// In the order of `STATS` in memory.py.
enum Kind { kAllocations, kSegments, kAllocatedBytes, kReservedBytes, kRequestedBytes, kKinds };

class SegmentAllocator {
 public:
  Stat stats[kKinds][3];  // of all blocks, the small ones and the large ones
  int64_t retries = 0;
  int64_t failures = 0;

  int64_t reserved() const { return stats[kReservedBytes][0].current; }

  // `graph` is the pool of the CUDA graph that is being captured, or 0.
  std::optional<int64_t> allocate(int64_t requested, int64_t stream, int64_t graph,
                                  int64_t capacity, const Settings& settings) {
    const int64_t size = rounded_up(requested, kBlock);
    const PoolKey key{graph, stream, size <= kLargestSmall};
    auto address = cached(key, size, settings);
    if (!address) address = grown(key, size, capacity, settings);
    if (!address) {
      ++retries;
      release_cached();
      address = grown(key, size, capacity, settings);
    }
    if (!address) {
      ++failures;
      return std::nullopt;
    }
    take(*address, size, requested, settings);
    return address;
  }

  void free(int64_t address) {
    Block& block = blocks_.at(address);
    count_use(block, -1);
    block.requested = 0;
    make_free(address);
  }

  // Gives back each segment that holds nothing, and the free pages of expandable ones.
  void release_cached() {
    for (auto& [key, pool] : pools_) {
      if (graphs_[std::get<0>(key)] > 0) continue;
      for (const auto& [size, address] : std::set(pool.free)) release(address);
    }
  }

  // A graph's pool keeps its segments for as long as any graph uses it.
  void count_graph(int64_t graph, int change) { graphs_[graph] += change; }

  // What the pool of one graph, or with 0 those of all, keep beyond their tensors.
  int64_t idle_in_graphs(int64_t graph) {
    int64_t idle = 0;
    for (const auto& [key, pool] : pools_) {
      const int64_t own = std::get<0>(key);
      if (graphs_[own] <= 0 || (graph && own != graph)) continue;
      for (const auto& [size, address] : pool.free) idle += size;
    }
    return idle;
  }

  // The free bytes that can't be given back, since their segments also hold tensors.
  int64_t idle_in_split_segments() {
    int64_t idle = 0;
    for (const auto& [address, block] : blocks_) {
      if (!block.requested && !is_whole_segment(address)) idle += block.size;
    }
    return idle;
  }

 private:
  using PoolKey = std::tuple<int64_t, int64_t, bool>;  // a graph, a stream, and whether it is small

  struct Pool {
    std::set<std::pair<int64_t, int64_t>> free;  // each block's size and address
    int64_t expandable = 0;                      // the address of its expandable segment
    int64_t end = 0;                             // of what that has mapped
  };

  struct Block {
    int64_t size;
    int64_t segment;
    PoolKey pool;
    int64_t requested = 0;  // 0 while it is free
  };

  std::map<PoolKey, Pool> pools_;
  std::map<int64_t, Block> blocks_;
  std::map<int64_t, int> graphs_;  // how many use each pool
  int64_t next_address_ = kExpansion;

  static bool is_small(const PoolKey& key) { return std::get<2>(key); }
  static int64_t page_of(const PoolKey& key) { return is_small(key) ? kSmallSegment : kLargeSegment; }

  void count(Kind kind, const PoolKey& key, int64_t change) {
    stats[kind][0].add(change);
    stats[kind][is_small(key) ? 1 : 2].add(change);
  }

  void count_use(const Block& block, int sign) {
    count(kAllocations, block.pool, sign);
    count(kAllocatedBytes, block.pool, sign * block.size);
    count(kRequestedBytes, block.pool, sign * block.requested);
  }

  // The smallest free block that is large enough.
  std::optional<int64_t> cached(const PoolKey& key, int64_t size, const Settings& settings) {
    const auto& free = pools_[key].free;
    const auto best = free.lower_bound({size, 0});
    if (best == free.end()) return std::nullopt;
    const bool is_oversize = best->first >= settings.max_split_size;
    const bool fits_closely = size >= settings.max_split_size && best->first < size + kLargeSegment;
    if (is_oversize && !fits_closely) return std::nullopt;
    return best->second;
  }

  std::optional<int64_t> grown(const PoolKey& key, int64_t size, int64_t capacity,
                               const Settings& settings) {
    if (settings.is_expandable) return expanded(key, size, capacity);
    const int64_t length = size < kOwnSegment ? page_of(key) : rounded_up(size, kSmallSegment);
    if (reserved() + length > capacity) return std::nullopt;
    const int64_t address = next_address_;
    next_address_ += length;
    count(kSegments, key, 1);
    return add_block(address, {length, address, key});
  }

  std::optional<int64_t> expanded(const PoolKey& key, int64_t size, int64_t capacity) {
    Pool& pool = pools_[key];
    if (!pool.expandable) {
      pool.expandable = pool.end = next_address_;
      next_address_ += kExpansion;
    }
    const auto last = before(pool.end, pool.expandable);
    const int64_t at_hand = last && !blocks_.at(*last).requested ? blocks_.at(*last).size : 0;
    const int64_t length = rounded_up(size - at_hand, page_of(key));
    if (reserved() + length > capacity) return std::nullopt;
    pool.end += length;
    return add_block(pool.end - length, {length, pool.expandable, key});
  }

  int64_t add_block(int64_t address, const Block& block) {
    count(kReservedBytes, block.pool, block.size);
    blocks_.emplace(address, block);
    return make_free(address);
  }

  void take(int64_t address, int64_t size, int64_t requested, const Settings& settings) {
    Block& block = blocks_.at(address);
    pools_[block.pool].free.erase({block.size, address});
    const int64_t rest = block.size - size;
    const bool splits_freely = is_small(block.pool) || settings.is_expandable;
    const bool is_worth_it = size < settings.max_split_size && rest > kLargestSmall;
    block.requested = requested;
    if (splits_freely ? rest >= kBlock : is_worth_it) {
      block.size = size;
      blocks_.emplace(address + size, Block{rest, block.segment, block.pool});
      make_free(address + size);
    }
    count_use(block, 1);
  }

  // Joins it with its free neighbours, and returns where the whole begins.
  int64_t make_free(int64_t address) {
    auto& free = pools_[blocks_.at(address).pool].free;
    const auto next = after(address);
    if (next && !blocks_.at(*next).requested) {
      free.erase({blocks_.at(*next).size, *next});
      blocks_.at(address).size += blocks_.extract(*next).mapped().size;
    }
    const auto previous = before(address, blocks_.at(address).segment);
    if (previous && !blocks_.at(*previous).requested) {
      free.erase({blocks_.at(*previous).size, *previous});
      blocks_.at(*previous).size += blocks_.extract(address).mapped().size;
      address = *previous;
    }
    free.insert({blocks_.at(address).size, address});
    return address;
  }

  void release(int64_t address) {
    const Block block = blocks_.at(address);
    Pool& pool = pools_[block.pool];
    const bool is_expandable = block.segment == pool.expandable;
    int64_t start = address;
    int64_t end = address + block.size;
    if (is_expandable) {
      const int64_t page = page_of(block.pool);
      start = block.segment + rounded_up(start - block.segment, page);
      end = block.segment + (end - block.segment) / page * page;
    }
    if (is_expandable ? start >= end : !is_whole_segment(address)) return;
    pool.free.erase({block.size, address});
    blocks_.erase(address);
    count(kReservedBytes, block.pool, -block.size);
    if (!is_expandable) count(kSegments, block.pool, -1);
    if (start > address) add_block(address, {start - address, block.segment, block.pool});
    const int64_t rest = address + block.size - end;
    if (rest > 0) add_block(end, {rest, block.segment, block.pool});
    if (is_expandable && end == pool.end) pool.end = start;
  }

  bool is_whole_segment(int64_t address) const {
    return !after(address) && !before(address, blocks_.at(address).segment);
  }

  std::optional<int64_t> after(int64_t address) const {
    const Block& block = blocks_.at(address);
    const auto next = blocks_.find(address + block.size);
    if (next == blocks_.end() || next->second.segment != block.segment) return std::nullopt;
    return next->first;
  }

  std::optional<int64_t> before(int64_t address, int64_t segment) const {
    auto previous = blocks_.lower_bound(address);
    if (previous == blocks_.begin()) return std::nullopt;
    --previous;
    const bool touches = previous->first + previous->second.size == address;
    if (!touches || previous->second.segment != segment) return std::nullopt;
    return previous->first;
  }
};

}  // namespace virtual_gpu
