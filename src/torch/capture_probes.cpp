// Compares Python objects' entries with those that a captured step saw, by identity. The library does not link Python,
// so the caller passes the functions of its stable ABI, and holds the GIL. _capture/probes.py mirrors these types.
#include <cstddef>
#include <cstdint>

namespace sinter {

using PythonObject = void;

struct PythonApi {
  ptrdiff_t (*get_size)(PythonObject*);
  PythonObject* (*get_dict_item)(PythonObject*, PythonObject*);
  int (*get_next_dict_item)(PythonObject*, ptrdiff_t*, PythonObject**, PythonObject**);
  PythonObject* (*get_list_item)(PythonObject*, ptrdiff_t);
  PythonObject* (*get_attribute)(PythonObject*, PythonObject*);
  void (*decrement_refcount)(PythonObject*);
  void (*clear_error)();
};

struct Probe {
  // The probes of a container's items directly follow the one of its size.
  enum class Kind : intptr_t { Size, NextDictItem, NextListItem, DictItem, Attribute };

  Kind kind;
  PythonObject* object;
  PythonObject* key;
  intptr_t expected;  // a size, or an object's address, or 0 for a missing item or attribute
};

// Returns the index of the first probe that fails, or -1. It is not part of sinter.h.
extern "C" [[gnu::visibility("default")]] ptrdiff_t sinter_find_failed_probe(const PythonApi* api, const Probe* probes,
                                                                             ptrdiff_t probe_count) {
  ptrdiff_t position = 0;
  for (ptrdiff_t i = 0; i < probe_count; ++i) {
    const Probe& probe = probes[i];
    PythonObject* key = probe.key;
    PythonObject* value = nullptr;
    switch (probe.kind) {
      case Probe::Kind::Size:
        if (api->get_size(probe.object) != probe.expected) return i;
        position = 0;
        continue;
      case Probe::Kind::NextDictItem:
        api->get_next_dict_item(probe.object, &position, &key, &value);
        break;
      case Probe::Kind::NextListItem:
        value = api->get_list_item(probe.object, position++);
        break;
      case Probe::Kind::DictItem:
        value = api->get_dict_item(probe.object, key);
        break;
      case Probe::Kind::Attribute:
        value = api->get_attribute(probe.object, key);
        value != nullptr ? api->decrement_refcount(value) : api->clear_error();
        break;
    }
    if (key != probe.key || reinterpret_cast<intptr_t>(value) != probe.expected) return i;
  }
  return -1;
}

}  // namespace sinter
