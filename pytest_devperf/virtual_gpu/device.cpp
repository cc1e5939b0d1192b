// CUDA devices for torch's C++ core, with no CUDA behind it. Its operators are in Python.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_ops.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GeneratorImpl.h>
#include <sys/mman.h>
#include <torch/library.h>
#include <unistd.h>
#ifdef WITH_DISTRIBUTED
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#endif

#include <deque>
#include <map>
#include <mutex>

#include "allocator.h"

using namespace c10;
using namespace virtual_gpu;

namespace {

constexpr DeviceIndex kDevices = 8;     // as in most nodes
constexpr int64_t kMapped = 64 * 1024;  // a smaller block isn't worth a system call
constexpr size_t kLargestShown = 4;     // of the sizes that are live when memory runs out

thread_local DeviceIndex current_index = 0;
thread_local StreamId current_streams[kDevices] = {};

Device gpu(DeviceIndex index) { return Device(DeviceType::CUDA, index < 0 ? current_index : index); }

DeviceIndex checked(DeviceIndex index) {
  TORCH_CHECK(index < kDevices, "CUDA error: invalid device ordinal");
  return gpu(index).index();
}

struct Allocation {
  int64_t size;
  DeviceIndex device;  // negative for pinned memory
  int64_t in_the_books;
};

// As `Logged` in memory.py reads it. The size of a freed block is negative.
struct LogEntry {
  int64_t address, size, stream, device;
};

// It is never destroyed, since tensors may be freed until the process ends.
struct Books {
  std::mutex lock;
  std::map<const char*, Allocation> allocations;
  SegmentAllocator allocators[kDevices];
  int64_t held = 0;  // in the tensors of all devices
  int64_t capacity = kUnlimited;
  int64_t graph = 0;  // whose pool new tensors come from
  std::string configuration;
  bool is_logging = false;
  std::deque<LogEntry> log;

  void note(void* address, int64_t change, DeviceIndex device) {
    held += change;
    if (is_logging) log.push_back({int64_t(address), change, current_streams[device], device});
  }

  // A script may set the variable as late as just before its first tensor.
  const Settings& settings() {
    const char* variable = std::getenv("PYTORCH_CUDA_ALLOC_CONF");
    if (!variable) variable = std::getenv("PYTORCH_ALLOC_CONF");
    const std::string text = configuration.empty() && variable ? variable : configuration;
    if (text == parsed_text) return parsed;
    parsed_text = text;
    std::string tight = text;
    std::erase(tight, ' ');
    parsed = {tight.find("expandable_segments:True") != std::string::npos};
    const std::string key = "max_split_size_mb:";
    const size_t split = tight.find(key);
    if (split != std::string::npos) {
      parsed.max_split_size = std::max<int64_t>(std::atoll(&tight[split + key.size()]) * kMiB, kLargeSegment);
    }
    return parsed;
  }

 private:
  std::string parsed_text;
  Settings parsed;
}& books = *new Books();

std::string shown(int64_t size) {
  const bool is_large = size >= 1024 * kMiB;
  char text[32];
  std::snprintf(text, sizeof text, "%.2f %s", double(size) / kMiB / (is_large ? 1024 : 1),
                is_large ? "GiB" : "MiB");
  return text;
}

// The sizes that take most of the device's memory, such as "48 of 2.00 GiB".
std::string live_tensors(DeviceIndex device) {
  std::map<int64_t, int64_t> counts;
  for (const auto& [address, allocation] : books.allocations) {
    if (allocation.device == device) ++counts[allocation.size];
  }
  std::multimap<int64_t, int64_t, std::greater<>> sizes;  // by their totals
  for (const auto& [size, count] : counts) sizes.emplace(size * count, size);
  std::string text;
  size_t named = 0;
  for (const auto& [total, size] : sizes) {
    if (named++ == kLargestShown) break;
    text += (text.empty() ? "" : ", ") + std::to_string(total / size) + " of " + shown(size);
  }
  return text.empty() ? "none" : text;
}

// Libraries that look for a batch size know this error by its first words.
int64_t book(int64_t size) {
  SegmentAllocator& allocator = books.allocators[current_index];
  const StreamId stream = current_streams[current_index];
  const auto address = allocator.allocate(size, stream, books.graph, books.capacity, books.settings());
  const int64_t allocated = allocator.stats[kAllocatedBytes][0].current;
  TORCH_CHECK_WITH(OutOfMemoryError, address, "CUDA out of memory. Tried to allocate ", shown(size),
                   ". GPU ", int(current_index), " has ", shown(books.capacity), " for tensors, of which ",
                   shown(allocated), " is allocated, and ", shown(allocator.reserved() - allocated),
                   " is reserved but unallocated. The live tensors that take most: ",
                   live_tensors(current_index));
  return *address;
}

// Address space costs nothing until it is written to, and large tensors never are.
void* zeros(int64_t size) {
  void* address = nullptr;
  if (size < kMapped) {
    address = std::aligned_alloc(kBlock, size);
    return address ? std::memset(address, 0, size) : nullptr;
  }
  address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  return address == MAP_FAILED ? nullptr : address;
}

void release(void* address) {
  std::lock_guard guard(books.lock);
  const Allocation allocation = books.allocations.extract(static_cast<char*>(address)).mapped();
  if (allocation.device >= 0) {
    books.allocators[allocation.device].free(allocation.in_the_books);
    books.note(address, -allocation.size, allocation.device);
  }
  if (allocation.size < kMapped) {
    std::free(address);
  } else {
    munmap(address, allocation.size);
  }
}

struct Memory final : Allocator {
  const bool is_pinned;
  explicit Memory(bool is_pinned) : is_pinned(is_pinned) {}

  DataPtr allocate(size_t wanted) override {
    const Device device = is_pinned ? Device(DeviceType::CPU) : gpu(current_index);
    if (wanted == 0) return {nullptr, device};
    const int64_t size = rounded_up(wanted, kBlock);
    std::lock_guard guard(books.lock);
    const int64_t in_the_books = is_pinned ? 0 : book(wanted);
    void* address = zeros(size);
    if (!address && !is_pinned) books.allocators[current_index].free(in_the_books);
    TORCH_CHECK(address, "the host refused ", size, " bytes of address space for the virtual GPU. ",
                "Lift `ulimit -v`, and set vm.overcommit_memory to 0 or 1");
    books.allocations[static_cast<char*>(address)] = {size, device.index(), in_the_books};
    if (!is_pinned) books.note(address, size, current_index);
    return {address, address, release, device};
  }
  DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t size) const override { std::memcpy(to, from, size); }
};
Memory* const device_memory = new Memory(false);
Memory* const pinned_memory = new Memory(true);

std::optional<Allocation> allocation_at(const void* data) {
  const auto* address = static_cast<const char*>(data);
  std::lock_guard guard(books.lock);
  auto after = books.allocations.upper_bound(address);
  if (after == books.allocations.begin()) return std::nullopt;
  const auto& [start, allocation] = *--after;
  return address < start + allocation.size ? std::optional(allocation) : std::nullopt;
}

// Python hears of each event that a stream records or waits for.
void (*note_order)(int64_t stream, int64_t mark, bool is_a_wait) = nullptr;

// Streams have names and nothing else, since all work is done when it is launched.
struct Streams final : impl::DeviceGuardImplInterface {
  static inline std::atomic<StreamId> count{0};
  static inline std::atomic<int64_t> marks{0};  // each recording of an event gets a new one
  static Stream named(Device device, StreamId id) { return Stream(Stream::UNSAFE, gpu(device.index()), id); }

  DeviceType type() const override { return DeviceType::CUDA; }
  DeviceIndex deviceCount() const noexcept override { return kDevices; }
  void setDevice(Device device) const override { current_index = checked(device.index()); }
  void uncheckedSetDevice(Device device) const noexcept override { current_index = gpu(device.index()).index(); }
  Device exchangeDevice(Device device) const override {
    return gpu(std::exchange(current_index, checked(device.index())));
  }
  Device getDevice() const override { return gpu(current_index); }
  Stream getStream(Device device) const noexcept override {
    return named(device, current_streams[gpu(device.index()).index() % kDevices]);
  }
  Stream getDefaultStream(Device device) const override { return named(device, 0); }
  Stream getNewStream(Device device, int) const override { return named(device, ++count); }
  Stream getStreamFromGlobalPool(Device device, bool) const override { return getNewStream(device, 0); }
  Stream exchangeStream(Stream next) const noexcept override {
    return named(next.device(), std::exchange(current_streams[next.device_index() % kDevices], next.id()));
  }
  void record(void** event, const Stream& stream, const DeviceIndex, const EventFlag) const override {
    *event = reinterpret_cast<void*>(++marks);
    if (note_order) note_order(stream.id(), int64_t(*event), false);
  }
  void block(void* event, const Stream& stream) const override {
    if (note_order && event) note_order(stream.id(), int64_t(event), true);
  }
  bool queryEvent(void*) const override { return true; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeEvent(void*) const override {}
  void synchronizeDevice(const DeviceIndex) const override {}
  double elapsedTime(void*, void*, const DeviceIndex) const override { return 1; }
};

// Its state is CUDA's: a seed, and an offset that each random operator moves on.
struct GpuGenerator final : GeneratorImpl {
  uint64_t state[2] = {default_rng_seed_val, 0};
  explicit GpuGenerator(DeviceIndex index) : GeneratorImpl(gpu(index), DispatchKeySet(DispatchKey::CUDA)) {}

  void set_current_seed(uint64_t seed) override {
    state[0] = seed;
    state[1] = 0;
  }
  void set_offset(uint64_t offset) override { state[1] = offset; }
  uint64_t get_offset() const override { return state[1]; }
  uint64_t current_seed() const override { return state[0]; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(false));
    return state[0];
  }
  void set_state(const TensorImpl& given) override {
    TORCH_CHECK(given.numel() == sizeof state && given.is_cpu(), "RNG state is wrong size");
    std::memcpy(state, given.data(), sizeof state);
  }
  intrusive_ptr<TensorImpl> get_state() const override {
    auto bytes = at::detail::empty_cpu({int64_t(sizeof state)}, ScalarType::Byte);
    std::memcpy(bytes.data_ptr(), state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  void graphsafe_set_state(const intrusive_ptr<GeneratorImpl>& other) override { set_state(*other->get_state()); }
  intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override { return clone(); }
  GeneratorImpl* clone_impl() const override {
    auto* twin = new GpuGenerator(device_.index());
    twin->set_state(*get_state());
    return twin;
  }
  static void move(GeneratorImpl* generator) { generator->*(&GpuGenerator::device_) = gpu(0); }
};

// Some of these are virtual only in some releases, and so have no `override`.
struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const { return true; }
  bool isAvailable() const { return true; }
  bool hasCUDA() const override { return true; }
  bool hasCuSOLVER() const override { return true; }
  std::string showConfig() const override { return "  - CUDA Runtime 12.8, virtual\n"; }
  long versionCUDART() const override { return 12080; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return kDevices; }
  DeviceIndex getCurrentDevice() const override { return current_index; }
  DeviceIndex current_device() const { return current_index; }
  Device getDeviceFromPtr(void* data) const override {
    const auto allocation = allocation_at(data);
    return gpu(allocation ? allocation->device : -1);
  }
  Allocator* getPinnedMemoryAllocator() const override { return pinned_memory; }
  Allocator* getCUDADeviceAllocator() const { return device_memory; }
  at::Generator getNewGenerator(DeviceIndex index) const override { return at::make_generator<GpuGenerator>(index); }
  const at::Generator& getDefaultGenerator(DeviceIndex) const override {
    static const auto* generator = new at::Generator(getNewGenerator(0));
    return *generator;
  }
  bool isPinnedPtr(const void* data) const override {
    const auto allocation = allocation_at(data);
    return allocation && allocation->device < 0;
  }
};

at::Tensor empty(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout>,
                 std::optional<Device> device, std::optional<bool>, std::optional<MemoryFormat> format) {
  const OptionalDeviceGuard on(device);
  const DispatchKeySet keys(DispatchKey::CUDA);
  return at::detail::empty_generic(size, device_memory, keys, dtype_or_default(dtype), format);
}

at::Tensor empty_strided(IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype,
                         std::optional<Layout>, std::optional<Device> device, std::optional<bool>) {
  const OptionalDeviceGuard on(device);
  const DispatchKeySet keys(DispatchKey::CUDA);
  return at::detail::empty_strided_generic(size, stride, device_memory, keys, dtype_or_default(dtype));
}

void as_on_the_cpu(const OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(DispatchKey::CPU, *stack);
}

// torch asks for the kernel past the dispatcher, which would otherwise have taken it to Python.
int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double> scale, bool is_grouped) {
  const DispatchKeySet keys(DispatchKey::CUDA);
  return at::_ops::_fused_sdp_choice::redispatch(keys, query, key, value, mask, dropout, is_causal,
                                                 scale, is_grouped);
}

#ifdef WITH_DISTRIBUTED
// DDP would time its first steps with the driver's events.
struct NoTimer final : c10d::Timer {
  std::optional<int64_t> measureDifference(Event, Event) override { return std::nullopt; }
};
#endif

struct Silence final : WarningHandler {
  void process(const Warning&) override {}
};

}  // namespace

extern "C" {

void install() {
  impl::device_guard_impl_registry[static_cast<size_t>(DeviceType::CUDA)].store(new Streams());
  // torch keeps a reference to its hooks, so ours must take their very place.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks();
  SetAllocator(DeviceType::CUDA, device_memory, UINT8_MAX);
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
#ifdef WITH_DISTRIBUTED
  const auto make_timer = [](Device) { return std::make_unique<NoTimer>(); };
  c10d::TimerRegistry()->Register(DeviceType::CUDA, make_timer, REGISTRY_PREFERRED);
#endif

  Silence silence;  // a CUDA build warns that its kernels are replaced
  WarningUtils::WarningHandlerGuard silenced(&silence);
  auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, "virtual GPU", 0);
  library->impl("empty.memory_format", empty);
  library->impl("empty_strided", empty_strided);
  // These only change which memory a tensor stands for.
  for (const char* name : {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real",
                           "view_as_complex", "resize_", "is_set_to", "set_.source_Tensor",
                           "set_.source_Storage", "set_.source_Storage_storage_offset"}) {
    library->impl(name, torch::CppFunction::makeFromBoxedFunction<as_on_the_cpu>());
  }
}

void resize(StorageImpl* storage, size_t size) {
  const DeviceGuard on(storage->device());
  const DataPtr old = storage->set_data_ptr(device_memory->allocate(size));
  storage->set_nbytes(size);
}

void move_generator(GeneratorImpl* generator) { GpuGenerator::move(generator); }

int64_t exchange_device(int64_t index) {
  return index < 0 ? current_index : std::exchange(current_index, DeviceIndex(index % kDevices));
}

void set_order_hook(decltype(note_order) hook) { note_order = hook; }

int64_t current_stream() { return current_streams[current_index]; }

// It is 0 for an address that no device has.
int64_t size_of_block_at(const void* data) {
  const auto allocation = allocation_at(data);
  return allocation && allocation->device >= 0 ? allocation->size : 0;
}

// The host's memory then holds zeros, and takes no room until it is written to.
void clear_host_memory(char* start, int64_t size) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t head = std::min(rounded_up(int64_t(start), page) - int64_t(start), size);
  const int64_t pages = (size - head) / page * page;
  if (madvise(start + head, pages, MADV_DONTNEED)) std::memset(start + head, 0, pages);
  std::memset(start, 0, head);
  std::memset(start + head + pages, 0, size - head - pages);
}

int64_t held() { return books.held; }
void set_capacity(int64_t capacity) { books.capacity = std::min(capacity, kUnlimited); }
void allocate_for_graph(int64_t graph) { books.graph = graph; }

void configure(const char* text) {
  std::lock_guard guard(books.lock);
  books.configuration = text;
}

void count_graph(int64_t graph, int64_t change) {
  std::lock_guard guard(books.lock);
  for (auto& allocator : books.allocators) allocator.count_graph(graph, change);
}

int64_t idle_in_graphs(int64_t graph) {
  std::lock_guard guard(books.lock);
  int64_t idle = 0;
  for (auto& allocator : books.allocators) idle += allocator.idle_in_graphs(graph);
  return idle;
}

void empty_cache() {
  std::lock_guard guard(books.lock);
  for (auto& allocator : books.allocators) allocator.release_cached();
}

// Every `Stat`, and then the retries, the failures, and the idle bytes of split segments.
void read_stats(int64_t device, int64_t* numbers) {
  std::lock_guard guard(books.lock);
  SegmentAllocator& allocator = books.allocators[device];
  std::memcpy(numbers, allocator.stats, sizeof allocator.stats);
  numbers += sizeof allocator.stats / sizeof(int64_t);
  numbers[0] = allocator.retries;
  numbers[1] = allocator.failures;
  numbers[2] = allocator.idle_in_split_segments();
}

int64_t failures() {
  int64_t total = 0;
  for (const auto& allocator : books.allocators) total += allocator.failures;
  return total;
}

void reset_peaks(int64_t device) {
  std::lock_guard guard(books.lock);
  for (auto& kind : books.allocators[device].stats) {
    for (Stat& stat : kind) stat.peak = stat.current;
  }
}

// Each step is a block, its size or 0 to free it, and its stream. Returns the most that an
// allocator of its own reserves for them, or -1 if they don't fit.
int64_t simulate(const int64_t (*steps)[3], int64_t count, int64_t capacity) {
  std::lock_guard guard(books.lock);
  SegmentAllocator allocator;
  std::map<int64_t, int64_t> addresses;
  for (int64_t index = 0; index < count; ++index) {
    const auto [block, size, stream] = steps[index];
    if (size == 0) {
      if (addresses.count(block)) allocator.free(addresses.extract(block).mapped());
      continue;
    }
    const auto address = allocator.allocate(size, stream, 0, capacity, books.settings());
    if (!address) return -1;
    addresses[block] = *address;
  }
  return allocator.stats[kReservedBytes][0].peak;
}

void set_logging(int64_t is_on) {
  std::lock_guard guard(books.lock);
  books.is_logging = is_on;
  books.log.clear();
}

// Moves the log's oldest entries out, and returns how many.
int64_t take_logged(LogEntry* entries, int64_t most) {
  std::lock_guard guard(books.lock);
  const int64_t count = std::min<int64_t>(most, books.log.size());
  std::copy_n(books.log.begin(), count, entries);
  books.log.erase(books.log.begin(), books.log.begin() + count);
  return count;
}

}
