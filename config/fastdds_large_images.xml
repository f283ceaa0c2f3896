<?xml version="1.0" encoding="UTF-8"?>
<!-- For the camera driver's process: export FASTRTPS_DEFAULT_PROFILES_FILE=<this file>,
     or FASTDDS_DEFAULT_PROFILES_FILE from ROS 2 Kilted on.
     Fast DDS's default shared-memory segment is smaller than most depth images, so a best-effort
     driver loses them and a reliable one sends them late. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shm</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shm</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
