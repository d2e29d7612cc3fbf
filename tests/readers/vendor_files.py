"""Writers of small Nikon and Leica files, for which no library has one. Each takes uint16 voxels."""

import struct
import zlib

import numpy as np


def _nd2_field(name, value):
    """One entry of the nested key-value encoding in which ND2 keeps its metadata."""
    label = bytes([len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict | list):
        items = list(value.items()) if isinstance(value, dict) else [("", item) for item in value]
        body = b"".join(_nd2_field(*item) for item in items)
        return (
            b"\x0b" + label + struct.pack("<IQ", len(items), len(label) + 13 + len(body)) + body + bytes(8 * len(items))
        )
    if isinstance(value, str):
        return b"\x08" + label + f"{value}\0".encode("utf-16-le")
    kind, layout = {bool: (1, "?"), int: (2, "<i"), float: (6, "<d")}[type(value)]
    return bytes([kind]) + label + struct.pack(layout, value)


def write_nd2(path, voxels, spacing, positions, channels, is_compressed=False, frame_count=None):
    """`voxels` is (time, position, z, channel, y, x). `frame_count` stops the acquisition early."""
    times, _, depth, _, height, width = voxels.shape
    frames = np.moveaxis(voxels.reshape(-1, *voxels.shape[3:]), 1, -1)[:frame_count]
    attributes = {"uiWidth": width, "uiHeight": height, "uiWidthBytes": frames[0, 0].nbytes, "uiComp": len(channels)}
    attributes |= {"uiBpcInMemory": 16, "uiBpcSignificant": 16, "uiSequenceCount": len(frames)}
    attributes["eCompression"] = 0 if is_compressed else 2
    z_loop = {"eType": 4, "uLoopPars": {"uiCount": depth, "dZStep": spacing[0]}}
    points = [{"dPosName": name} for name in positions]
    stage_loop = {"eType": 2, "uLoopPars": {"Points": points}, "ppNextLevelEx": [z_loop]}
    timing = {"uiCount": times, "dStart": 0.0, "dPeriod": 1.0, "dDuration": 0.0}
    planes = {
        f"a{number}": {"sDescription": name, "pFluorescentProbe": {"m_sName": name}}
        for number, name in enumerate(channels)
    }
    picture = {
        "bCalibrated": True,
        "dCalibration": spacing[2],
        "sPicturePlanes": {"uiCount": len(planes), "sPlaneNew": planes},
    }
    chunks = {
        "ImageAttributesLV!": _nd2_field("SLxImageAttributes", attributes),
        "ImageMetadataLV!": _nd2_field(
            "SLxExperiment", {"eType": 1, "uLoopPars": timing, "ppNextLevelEx": [stage_loop]}
        ),
        "ImageMetadataSeqLV|0!": _nd2_field("SLxPictureMetadata", picture),
    }
    for number, frame in enumerate(frames):
        pixels = zlib.compress(frame.tobytes()) if is_compressed else frame.tobytes()
        chunks[f"ImageDataSeq|{number}!"] = bytes(8) + pixels

    def chunk(name, data, name_size=4072):
        return struct.pack("<IIQ", 0x0ABECEDA, name_size, len(data)) + name.encode().ljust(name_size, b"\0") + data

    content = chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32)
    table = b""
    for name, data in chunks.items():
        table += name.encode() + struct.pack("<QQ", len(content), len(data))
        content += chunk(name, data)
    table += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + chunk("ND2 FILEMAP SIGNATURE NAME 0001!", table, 32))


def write_lif(path, images, spacing, colours):
    """`images` maps names to (time, tile, z, channel, y, x) voxels. `spacing` is z, y, x in micrometres."""
    elements = ""
    blocks = b""
    for number, (name, voxels) in enumerate(images.items()):
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
            f'Max="1" Unit="" LUTName="{colour}" IsLUTInverted="0" BytesInc="{at * voxels.strides[3]}" BitInc="0"/>'
            for at, colour in enumerate(colours)
        )
        dims = "".join(
            f'<DimensionDescription DimID="{code}" NumberOfElements="{voxels.shape[dim]}" Origin="0" Unit="m" '
            f'Length="{step * 1e-6 * (voxels.shape[dim] - 1)}" BytesInc="{voxels.strides[dim]}" BitInc="0"/>'
            for code, dim, step in zip((1, 2, 3, 10, 4), (5, 4, 2, 1, 0), (*spacing[::-1], 0, 1), strict=True)
        )
        block = f"MemBlock_{number}"
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dims}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{voxels.nbytes}" MemoryBlockID="{block}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 0, 0x2A, voxels.nbytes, 0x2A, len(block))
        blocks += block.encode("utf-16-le") + voxels.tobytes()
    root = f'<Element Name="project"><Children>{elements}</Children></Element>'
    xml = f'<LMSDataContainerHeader Version="2">{root}</LMSDataContainerHeader>'
    path.write_bytes(struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le") + blocks)
