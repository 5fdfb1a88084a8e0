#include "object.h"

#include <iconv.h>

namespace {

struct Text : State {
    static constexpr auto description = "an NSString";
    std::string text;
};

struct List : State {
    static constexpr auto description = "an NSArray";
    std::vector<Ref> objects;
};

struct Dictionary : State {
    static constexpr auto description = "an NSDictionary";
    NSUInteger count;
};

struct Complaint : State {
    static constexpr auto description = "an NSError or NSException";
    NSInteger code;
    std::string text;
};

bool is_utf8(std::string text) {
    std::vector<char> wide(4 * text.size());
    char *from = text.data(), *to = wide.data();
    size_t unread = text.size(), room = wide.size();
    iconv_t converter = iconv_open("WCHAR_T", "UTF-8");
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
    return unread == 0;
}

id make_complaint(id object, NSInteger code, const std::string &text) {
    auto &complaint = attach<Complaint>(object);
    complaint.code = code;
    complaint.text = text;
    return objc_autorelease(object);
}

} // namespace

NSString *make_string(const std::string &text) {
    NSString *string = [NSString new];
    attach<Text>(string).text = text;
    return objc_autorelease(string);
}

NSError *make_error(NSInteger code, const std::string &text) {
    return make_complaint([NSError new], code, text);
}

NSDictionary *make_dictionary(NSUInteger count) {
    NSDictionary *dictionary = [NSDictionary new];
    attach<Dictionary>(dictionary).count = count;
    return objc_autorelease(dictionary);
}

extern "C" [[noreturn]] void objc_exception_throw(id exception);

void throw_exception(const char *reason) {
    id exception = make_complaint([NSException new], 0, reason);
    objc_exception_throw(exception);
}

@implementation NSString
+ (instancetype)stringWithUTF8String:(const char *)text {
    if (!text) {
        throw_exception("a string was made from NULL");
    }
    return !*text || is_utf8(text) ? make_string(text) : nil;
}
- (const char *)UTF8String {
    return state_of<Text>(self).text.c_str();
}
@end

@implementation NSArray
+ (instancetype)arrayWithObjects:(const id[])objects count:(NSUInteger)count {
    if (std::count(objects, objects + count, nullptr)) {
        throw_exception("nil was put in an array");
    }
    NSArray *array = [NSArray new];
    attach<List>(array).objects.assign(objects, objects + count);
    return objc_autorelease(array);
}
- (id)objectAtIndex:(NSUInteger)index {
    if (index >= self.count) {
        throw_exception("an index is past the end of an array");
    }
    return state_of<List>(self).objects[index].get();
}
- (id)firstObject {
    return self.count ? [self objectAtIndex:0] : nil;
}
- (NSUInteger)count {
    return state_of<List>(self).objects.size();
}
@end

@implementation NSDictionary
- (NSUInteger)count {
    return state_of<Dictionary>(self).count;
}
@end

@implementation NSData
+ (instancetype)dataWithBytes:(const void *)bytes length:(NSUInteger)length {
    NSData *data = [NSData new];
    auto first = static_cast<const char *>(bytes);
    attach<Data>(data).bytes.assign(first, first + length);
    return objc_autorelease(data);
}
@end

@implementation NSError
- (NSInteger)code {
    return state_of<Complaint>(self).code;
}
- (NSString *)localizedDescription {
    return make_string(state_of<Complaint>(self).text);
}
@end

@implementation NSException
- (NSString *)reason {
    return make_string(state_of<Complaint>(self).text);
}
@end

@implementation NSProcessInfo
+ (NSProcessInfo *)processInfo {
    return objc_autorelease([NSProcessInfo new]);
}
- (NSString *)operatingSystemVersionString {
    return make_string(setting("MPSX_STANDIN_OS_VERSION", "Version 15.0 (Build stand-in)"));
}
@end
